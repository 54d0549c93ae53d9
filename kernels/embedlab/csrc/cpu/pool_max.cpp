// A bag's maximum, with a tile of the best values and their rows in registers.
#include "cpu/indices.h"
#include "cpu/kernels.h"
#include "cpu/tiles.h"

namespace embedlab::cpu {
namespace {

template <class T>
struct DirectRow {
  const T* data;

  EMBEDLAB_INLINE DirectRow from(int64_t col) const { return {opaque(data + col)}; }

  template <class Lanes>
  EMBEDLAB_INLINE typename Lanes::Value load(int64_t col) const {
    return Lanes::load(data + col);
  }
};

// `Arg` is the argmax's element type, or void if it is not wanted. row_at(row, entry) gives a row to load
// from.
template <class T, class Lanes, class Arg, class RowAt>
struct BagMax {
  static constexpr int kWidth = Lanes::kWidth;
  static constexpr bool kTracks = !std::is_void_v<Arg>;
  using Lane = std::conditional_t<sizeof(Acc<T>) == 8, int64_t, int32_t>;  // as wide as a comparison's result
  using Rows = std::conditional_t<kWidth == 1, int64_t, Vector<Lane, kWidth>>;

  Matrix table;
  Entries entries;
  IndexGuard::Check check;
  RowAt row_at;
  T* out;
  Arg* argmax;

  void of_bags(const Bags& bags, int64_t first, int64_t stop) const {
    const int64_t cols = table.cols, distance = repeating_rows_ahead(cols * sizeof(T));
    for (int64_t b = first; b < stop; ++b) {
      int64_t begin = bags.start(b, entries.count);
      const int64_t end = bags.start(b + 1, entries.count);
      while (begin < end && check(entries.indices[begin]) == entries.padding) ++begin;
      if (begin == end) {
        std::fill_n(out + b * cols, cols, T{});
        if constexpr (kTracks) std::fill_n(argmax + b * cols, cols, -1);
        continue;
      }
      for_tiles<kTracks ? 4 : 8>(ceil_div(cols, kWidth), [&](auto size, int64_t vector) EMBEDLAB_LAMBDA {
        of_tile<size>(b, begin, end, vector, distance);
      });
    }
  }

  static EMBEDLAB_INLINE Rows splat_row(int64_t row) {
    if constexpr (kWidth == 1) return row;
    else return Rows{} + Lane(row);
  }

  // Entry `begin` is not padding.
  template <int Size>
  __attribute__((noinline)) void of_tile(int64_t b, int64_t begin, int64_t end, int64_t first,
                                         int64_t distance) const {
    const Tile<Lanes, Size> tile(table.cols, first);
    const int64_t cols = table.cols, start = tile.start;
    const Lookahead ahead = look_ahead<T>(cols, start, distance, end - begin, entries.count - end);
    const uintptr_t base = uintptr_t(table.data) + start * sizeof(T) + ahead.offset,
                    stride = table.row_stride * sizeof(T);
    const int64_t leader = check(entries.indices[begin]);
    typename Lanes::Value best[Size];
    Rows winners[Size];
    EMBEDLAB_UNROLL
    for (int k = 0; k < Size; ++k) {
      best[k] = row_at(leader, begin).from(start).template load<Lanes>(tile.col(k));
      winners[k] = splat_row(leader);
    }
    const auto scan = [&, check = check, row_at = row_at, padding = entries.padding](
                          auto index, auto padded) EMBEDLAB_LAMBDA {
      for (int64_t i = begin; i < end; ++i) {
        tile.template prefetch_at<T>(base + uint64_t(index[i + ahead.rows]) * stride);
        // Padding repeats the bag's first row, which cannot win again. That spares an unpredictable branch.
        const int64_t named = check(index[i]), skip = padded ? -int64_t(named == padding) : 0;
        const int64_t row = named + ((leader - named) & skip);
        const auto from = row_at(row, i + ((begin - i) & skip)).from(start);
        EMBEDLAB_UNROLL
        for (int k = 0; k < Size; ++k) {
          const auto value = from.template load<Lanes>(tile.col(k));
          if constexpr (kTracks) winners[k] = value > best[k] ? splat_row(row) : winners[k];
          best[k] = value > best[k] ? value : best[k];
        }
      }
    };
    constexpr bool kDirect = std::is_same_v<decltype(row_at(0, 0)), DirectRow<T>>;
    if (!kDirect || entries.padding >= 0) scan(entries.indices, std::true_type{});
    else scan(entries.indices, std::false_type{});
    const int64_t at = b * cols + start;
    EMBEDLAB_UNROLL
    for (int k = 0; k < Size; ++k) {
      Lanes::store(out + at + tile.col(k), best[k]);
      if constexpr (kTracks && kWidth == 1) argmax[at + tile.col(k)] = Arg(winners[k]);
      else if constexpr (kTracks)
        write(argmax + at + tile.col(k), __builtin_convertvector(winners[k], Vector<Arg, kWidth>));
    }
  }
};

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
      const auto run = [&]<class Lanes, class RowAt, class Arg>(Lanes, RowAt row_at, Arg* winners) {
        const BagMax<T, Lanes, Arg, RowAt> max{table,  entries, guard.check(), row_at, static_cast<T*>(out),
                                               winners};
        max.of_bags(bags, first_bag(bags, entries.count, task, tasks),
                    first_bag(bags, entries.count, task + 1, tasks));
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
