// An optimizer's step with a coalesced gradient, in one pass.
//
// `update_named` visits the rows that the gradient names, with the rows to come prefetched. `Sweep` visits
// every row. It cuts the table into runs of used rows and runs of rows that only decay, and takes a run as
// one long row where the arrays are contiguous, so that narrow rows fill whole vectors too.
#include <bit>
#include <functional>
#include <stdexcept>

#include "common/updates.h"
#include "cpu/indices.h"
#include "cpu/kernels.h"
#include "cpu/lane_sums.h"
#include "cpu/memory.h"

namespace embedlab::cpu {
namespace {

// Only the start of a long row is prefetched: the hardware follows the rest.
constexpr int64_t kPrefetchedBytes = 512;

template <class T>
int64_t prefetched_columns(int64_t cols) {
  return std::min<int64_t>(cols, kPrefetchedBytes / sizeof(Acc<T>));
}

template <class Element>
EMBEDLAB_INLINE Element* row_of(const Matrix& array, int64_t row) {
  return static_cast<Element*>(array.data) + row * array.row_stride;
}

// Calls body(lanes, col) for each whole vector of `count` columns, and then for each column that is left.
template <class T, class Body>
EMBEDLAB_INLINE void for_columns(int64_t count, Body body) {
  int64_t col = 0;
  for (; col + Simd<T>::kWidth <= count; col += Simd<T>::kWidth) body(Simd<T>{}, col);
  for (; col < count; ++col) body(Scalar<T>{}, col);
}

// Updates `count` elements from the start of `row` on. A null `gradient` is all zeros.
template <class T, class Updater>
EMBEDLAB_INLINE void update_span(const Updater& updater, const Update& update, int64_t row, int64_t count,
                                 const T* gradient) {
  constexpr int kArrays = Updater::kArrays;
  T* const weights = row_of<T>(update.arrays[0], row);
  Acc<T>* states[kArrays] = {};
  EMBEDLAB_UNROLL
  for (int a = 1; a < kArrays; ++a) states[a] = row_of<Acc<T>>(update.arrays[a], row);
  for_columns<T>(count, [&]<class Lanes>(Lanes, int64_t col) EMBEDLAB_LAMBDA {
    using Value = typename Lanes::Value;
    Value x[kArrays] = {Lanes::load(weights + col)};
    EMBEDLAB_UNROLL
    for (int a = 1; a < kArrays; ++a) x[a] = read<Value>(states[a] + col);
    updater.template apply<Lanes>(gradient ? Lanes::load(gradient + col) : Value{}, x);
    Lanes::store(weights + col, x[0]);
    EMBEDLAB_UNROLL
    for (int a = 1; a < kArrays; ++a) write(states[a] + col, x[a]);
  });
}

template <class T, int Arrays>
EMBEDLAB_INLINE void prefetch_row(const Update& update, int64_t row, int64_t cols) {
  prefetch_span(row_of<T>(update.arrays[0], row), cols * sizeof(T));
  EMBEDLAB_UNROLL
  for (int a = 1; a < Arrays; ++a)
    prefetch_span(row_of<Acc<T>>(update.arrays[a], row), cols * sizeof(Acc<T>));
}

// Arguments are copies, here and below, which the stores cannot alias.
template <class T, class Updater>
void update_named(const Updater updater, const Update update, const Matrix grad, const Indices keys,
                  int64_t begin, int64_t end) {
  const int64_t prefetched = prefetched_columns<T>(grad.cols);
  const int64_t ahead = rows_ahead(prefetched * sizeof(Acc<T>) * Updater::kArrays);
  for (int64_t i = begin; i < end; ++i) {
    prefetch_row<T, Updater::kArrays>(update, keys[std::min(i + ahead, end - 1)], prefetched);
    update_span(updater, update, keys[i], grad.cols, row_of<const T>(grad, i));
  }
}

template <class T>
EMBEDLAB_INLINE Acc<T> sum_of_squares(const T* row, int64_t cols) {
  constexpr int kWidth = Simd<T>::kWidth;
  typename Simd<T>::Value lanes[kLanes / kWidth] = {};
  for (int64_t first = 0; first < cols; first += kLanes) {
    EMBEDLAB_UNROLL
    for (int k = 0; k < kLanes / kWidth; ++k) {
      if (first + k * kWidth >= cols) break;
      const auto x = load_padded<T>({row, 1, 1}, first + k * kWidth, cols);
      lanes[k] = Simd<T>::fma(x, x, lanes[k]);
    }
  }
  return merge_lanes(lanes);
}

template <class T>
void update_row_wise(const Update update, const Matrix grad, const Indices keys, int64_t begin, int64_t end) {
  const RowWise<Acc<T>> rule(update);
  const int64_t prefetched = prefetched_columns<T>(grad.cols), ahead = rows_ahead(prefetched * sizeof(T));
  for (int64_t i = begin; i < end; ++i) {
    const int64_t row = keys[i], coming = keys[std::min(i + ahead, end - 1)];
    prefetch_row<T, 1>(update, coming, prefetched);
    prefetch(row_of<Acc<T>>(update.arrays[1], coming));
    const T* const gradient = row_of<const T>(grad, i);
    T* const weights = row_of<T>(update.arrays[0], row);
    const Acc<T> descent =
        rule.advance(sum_of_squares(gradient, grad.cols), *row_of<Acc<T>>(update.arrays[1], row));
    for_columns<T>(grad.cols, [&]<class Lanes>(Lanes, int64_t col) EMBEDLAB_LAMBDA {
      Lanes::store(weights + col, Lanes::fma(Lanes::splat(descent), Lanes::load(gradient + col),
                                             Lanes::load(weights + col)));
    });
  }
}

// One worker's pass over the rows [begin, end).
template <class T, class Updater>
class Sweep {
 public:
  Sweep(const Updater& updater, const Update& update, const Matrix& grad, const Entries& entries)
      : updater_(updater), update_(update), grad_(grad), entries_(entries) {
    for (int a = 0; a < Updater::kArrays; ++a) contiguous_ &= update.arrays[a].row_stride == grad.cols;
  }

  void run(int64_t begin, int64_t end) {
    next_ = first_where(0, entries_.count, [&](int64_t i) { return key(i) >= begin; });
    if (!update_.used) return step_rows(begin, end);
    for (int64_t i = next_; key(i) < end; ++i) update_.used[key(i)] = true;
    for (int64_t first = begin; first < end; first += kBlock) run_block(first, std::min(first + kBlock, end));
  }

 private:
  static constexpr int kBlock = 2048, kRunsAhead = 4, kBytesAhead = 8192;

  EMBEDLAB_INLINE int64_t key(int64_t i) const {
    return i < entries_.count ? entries_.indices[i] : INT64_MAX;
  }

  // Bit k is the flag of row first + k, up to `end`.
  EMBEDLAB_INLINE uint64_t flag_bits(int64_t first, int64_t end) const {
    uint64_t bits = 0;
    if (first + 64 > end) {
      for (int64_t row = first; row < end; ++row) bits |= uint64_t(update_.used[row]) << (row - first);
      return bits;
    }
    // The product moves the low bits of eight bytes into the top byte.
    EMBEDLAB_UNROLL
    for (int k = 0; k < 64; k += 8)
      bits |= read<uint64_t>(update_.used + first + k) * 0x0102040810204080 >> 56 << k;
    return bits;
  }

  void run_block(int64_t begin, int64_t end) {
    // Run k of used rows is [edges[2k], edges[2k + 1]).
    int64_t edges[kBlock + 2], unused = end - begin;
    int count = 0;
    uint64_t before = 0;
    for (int64_t first = begin; first < end; first += 64) {
      const uint64_t bits = flag_bits(first, end);
      unused -= std::popcount(bits);
      for (uint64_t changes = bits ^ (bits << 1 | before); changes; changes &= changes - 1)
        edges[count++] = first + std::countr_zero(changes);
      before = bits >> 63;
    }
    edges[count] = end;
    // The step gives an unused row the bits of its decay. It is the faster way through many short runs: on a
    // Zen 5 a run costs as much as stepping 32 elements, or 128 if it ends in single columns.
    const int64_t run_cost = grad_.cols % Simd<T>::kWidth ? 128 : 32;
    if (unused * grad_.cols < count / 2 * run_cost) return step_rows(begin, end);

    int64_t done = begin;
    for (int k = 0; k < count; k += 2) {
      if (const int coming = k + 2 * kRunsAhead; coming < count) {
        const int64_t rows = contiguous_ ? edges[coming + 1] - edges[coming] : 1;
        prefetch_row<T, Updater::kArrays>(update_, edges[coming], prefetched_columns<T>(rows * grad_.cols));
      }
      decay_rows(done, edges[k]);
      done = edges[k + 1];
      step_rows(edges[k], done);
    }
    decay_rows(done, end);
  }

  // Calls body(row, count of elements) on spans that cover the rows [begin, end).
  template <class Body>
  EMBEDLAB_INLINE void for_spans(int64_t begin, int64_t end, Body body) const {
    const int64_t rows = contiguous_ ? end - begin : 1;
    for (int64_t row = begin; row < end; row += rows) body(row, rows * grad_.cols);
  }

  EMBEDLAB_INLINE void decay_rows(int64_t begin, int64_t end) const {
    const Acc<T> kept = updater_.kept;
    if (kept == 1) return;
    for_spans(begin, end, [&](int64_t row, int64_t count) EMBEDLAB_LAMBDA {
      T* const weights = row_of<T>(update_.arrays[0], row);
      for_columns<T>(count, [&]<class Lanes>(Lanes, int64_t col) EMBEDLAB_LAMBDA {
        // The reads of state in between keep the hardware from following this stream.
        if constexpr (Lanes::kWidth > 1) prefetch(uintptr_t(weights + col) + kBytesAhead);
        Lanes::store(weights + col, Lanes::load(weights + col) * kept);
      });
    });
  }

  void step_rows(int64_t begin, int64_t end) {
    const Updater updater = updater_;
    while (begin < end) {
      const int64_t named = std::min(key(next_), end);
      for_spans(begin, named, [&](int64_t row, int64_t count) EMBEDLAB_LAMBDA {
        update_span<T>(updater, update_, row, count, nullptr);
      });
      if (named < end) update_span(updater, update_, named, grad_.cols, row_of<const T>(grad_, next_++));
      begin = named + 1;
    }
  }

  const Updater updater_;
  const Update update_;
  const Matrix grad_;
  const Entries entries_;
  bool contiguous_ = true;
  int64_t next_ = 0;  // the first entry that has not been applied
};

}  // namespace

bool Kernels::ascends(Host& host, const Entries& entries) const {
  bool ascending = true;
  with_indices(entries.indices, [&](const auto* index) {
    ascending =
        std::adjacent_find(index, index + entries.count, std::greater_equal()) == index + entries.count;
    if (!ascending || entries.count == 0) return;
    for (const int64_t end : {int64_t(index[0]), int64_t(index[entries.count - 1])}) {
      if (uint64_t(end) >= uint64_t(entries.rows)) host.bad_index(end, entries.rows);
    }
  });
  return ascending;
}

void Kernels::update(Host& host, const Matrix& grad, const Entries& entries, const Update& update) const {
  check_indices(host, entries);
  // A sweep would revisit rows, which other workers may hold.
  if (update.every_row && !ascends(host, entries))
    throw std::invalid_argument("embedlab: the keys must ascend");
  if (grad.cols == 0) return;
  host.stage("embedlab::update");
  const int64_t row_bytes = grad.cols * grad.element_size;
  const int64_t entry_bytes = std::max<int64_t>(row_bytes, kLine) * (1 + arrays_of(update.rule));
  if (update.rule == Rule::row_wise) {
    return with_dtype(grad.dtype, [&]<class T>(T) {
      for_ranges(host, entries.count, entry_bytes, [&](int64_t begin, int64_t end) {
        update_row_wise<T>(update, grad, entries.indices, begin, end);
      });
    });
  }
  with_updater(grad.dtype, update, [&]<class T, class Updater>(T, Updater updater) {
    if (update.every_row) {
      for_ranges(host, entries.rows, row_bytes * Updater::kArrays, [&](int64_t begin, int64_t end) {
        Sweep<T, Updater>(updater, update, grad, entries).run(begin, end);
      });
    } else {
      for_ranges(host, entries.count, entry_bytes, [&](int64_t begin, int64_t end) {
        update_named<T>(updater, update, grad, entries.indices, begin, end);
      });
    }
  });
}

}  // namespace embedlab::cpu
