// A bag's maximum, with a tile of the best values and their rows in registers.
#include "cpu/indices.h"
#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace embedlab::cpu {
namespace {

template <class T>
struct DirectRow {
  const T* data;

  template <class Lanes>
  EMBEDLAB_INLINE typename Lanes::Value load(int64_t col) const {
    return Lanes::load(data + col);
  }
};

// `Arg` is the argmax's element type, or void if it is not wanted. row_at(row, entry) gives a row to load
// from.
template <class T, class Lanes, class Arg, class RowAt>
void max_of_bags(const Matrix table, const Entries entries, const Bags bags, int64_t first, int64_t stop,
                 const IndexGuard::Check check, RowAt row_at, T* out, Arg* argmax) {
  constexpr int kWidth = Lanes::kWidth;
  constexpr bool kTracks = !std::is_void_v<Arg>;
  using Lane = std::conditional_t<sizeof(Acc<T>) == 8, int64_t, int32_t>;  // as wide as a comparison's result
  using Rows = std::conditional_t<kWidth == 1, int64_t, Vector<Lane, kWidth>>;
  const auto splat_row = [](int64_t row) EMBEDLAB_LAMBDA {
    if constexpr (kWidth == 1) return row;
    else return Rows{} + Lane(row);
  };
  const int64_t cols = table.cols, distance = cols * sizeof(T) <= 512 ? 32 : 16;

  for (int64_t b = first; b < stop; ++b) {
    int64_t begin = bags.start(b, entries.count);
    const int64_t end = bags.start(b + 1, entries.count), ahead = std::min(distance, entries.count - end);
    while (begin < end && check(entries.indices[begin]) == entries.padding) ++begin;
    if (begin == end) {
      std::fill_n(out + b * cols, cols, T{});
      if constexpr (kTracks) std::fill_n(argmax + b * cols, cols, -1);
      continue;
    }
    const int64_t leader = check(entries.indices[begin]);
    for_tiles<kTracks ? 4 : 8>(ceil_div(cols, kWidth), [&](auto size, int64_t tile) EMBEDLAB_LAMBDA {
      constexpr int kSize = size;
      const auto col = [&](int k) EMBEDLAB_LAMBDA {
        return k + 1 < kSize ? (tile + k) * kWidth : std::min((tile + k) * kWidth, cols - kWidth);
      };
      typename Lanes::Value best[kSize];
      Rows winners[kSize];
      EMBEDLAB_UNROLL
      for (int k = 0; k < kSize; ++k) {
        best[k] = row_at(leader, begin).template load<Lanes>(col(k));
        winners[k] = splat_row(leader);
      }
      for (int64_t i = begin; i < end; ++i) {
        const uintptr_t coming =
            uintptr_t(table.data) +
            (uint64_t(entries.indices[i + ahead]) * table.row_stride + col(0)) * sizeof(T);
        EMBEDLAB_UNROLL
        for (size_t byte = 0; byte < kSize * kWidth * sizeof(T); byte += kLine) prefetch(coming + byte);
        // Padding repeats the bag's first row, which cannot win again. That spares an unpredictable branch.
        const int64_t named = check(entries.indices[i]), padding = -int64_t(named == entries.padding);
        const int64_t row = named + ((leader - named) & padding);
        const auto from = row_at(row, i + ((begin - i) & padding));
        EMBEDLAB_UNROLL
        for (int k = 0; k < kSize; ++k) {
          const auto value = from.template load<Lanes>(col(k));
          if constexpr (kTracks) winners[k] = value > best[k] ? splat_row(row) : winners[k];
          best[k] = value > best[k] ? value : best[k];
        }
      }
      EMBEDLAB_UNROLL
      for (int k = 0; k < kSize; ++k) {
        Lanes::store(out + b * cols + col(k), best[k]);
        if constexpr (kTracks && kWidth == 1) argmax[b * cols + col(k)] = Arg(winners[k]);
        else if constexpr (kTracks)
          write(argmax + b * cols + col(k), __builtin_convertvector(winners[k], Vector<Arg, kWidth>));
      }
    });
  }
}

}  // namespace

void Kernels::pool_max(Host& host, const Matrix& table, const Entries& entries, const Bags& bags, void* out,
                       const MutableIndices& argmax) const {
  check_offsets(host, bags, entries.count);
  if (!has_elements(host, entries, table.cols) && table.cols == 0) return;
  host.stage("embedlab::max");
  IndexGuard guard(entries.rows);
  const int64_t bytes =
      (entries.count + bags.count) * std::max<int64_t>(table.cols * table.element_size, kLine);
  const int workers = workers_for(host, bytes);
  const int64_t tasks = tasks_for(workers, bytes);

  with_dtype(table.dtype, [&]<class T>(T) {
    const auto direct = [data = static_cast<const T*>(table.data), stride = table.row_stride](
                            int64_t row, int64_t) { return DirectRow<T>{data + row * stride}; };
    const auto viewed = [table, clip = entries.clip](int64_t row, int64_t i) {
      return view_row<T>(table, row, clip, i);
    };
    for_tasks(host, workers, tasks, [&](int64_t task, int) {
      const auto run = [&]<class Lanes>(Lanes, auto row_at, auto* winners) {
        max_of_bags<T, Lanes>(table, entries, bags, first_bag(bags, entries.count, task, tasks),
                              first_bag(bags, entries.count, task + 1, tasks), guard.check(), row_at,
                              static_cast<T*>(out), winners);
      };
      const auto run_narrow = [&](auto lanes, auto row_at) {
        if (argmax.data) run(lanes, row_at, static_cast<int32_t*>(argmax.data));
        else run(lanes, row_at, static_cast<void*>(nullptr));
      };
      if (argmax.data && argmax.wide) run(Scalar<T>{}, viewed, static_cast<int64_t*>(argmax.data));
      else if (table.cols < Simd<T>::kWidth) run_narrow(Scalar<T>{}, viewed);
      else if (table.col_stride != 1 || entries.clip) run_narrow(Simd<T>{}, viewed);
      else run_narrow(Simd<T>{}, direct);
    });
  });
  guard.raise_if_failed(host);
}

}  // namespace embedlab::cpu
