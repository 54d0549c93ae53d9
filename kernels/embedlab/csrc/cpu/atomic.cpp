// The "index_add" algorithm: zero the output, then let workers add their terms as they come, in the storage
// dtype.
//
// A CPU has no atomic float add, and a compare-and-swap for each element would only make a straw man. So a
// whole row is added under one lock, and elements take a compare-and-swap only where two workers can meet.
#include <thread>

#include "cpu/kernels.h"
#include "cpu/memory.h"
#include "cpu/picks.h"

namespace embedlab::cpu {
namespace {

template <class T>
class RowAdder {
  struct alignas(kLine) Lock {
    std::atomic<bool> held = false;
  };
  static constexpr int64_t kLocks = 256;

 public:
  RowAdder(Host& host, void* out, int64_t cols, int64_t terms) : out_(static_cast<T*>(out)), cols_(cols) {
    host.stage("embedlab::atomic_add");
    if (workers_for(host, terms * row_bytes()) > 1)
      locks_ = new (host.scratch_array<Lock>(kLocks)) Lock[kLocks];
  }

  int64_t row_bytes() const { return cols_ * sizeof(T); }
  void prefetch_row(int64_t row) const {
    prefetch_span(uintptr_t(out_) + uint64_t(row) * row_bytes(), row_bytes());
  }

  EMBEDLAB_INLINE void add(int64_t row, const T* from, Acc<T> weight) const {
    using Lanes = Simd<T>;
    std::atomic<bool>* const lock = locks_ ? &locks_[row % kLocks].held : nullptr;
    while (lock && lock->exchange(true, std::memory_order_acquire)) {
      // Yielding matters only when the holder has been preempted.
      for (int spins = 0; lock->load(std::memory_order_relaxed); ++spins) {
        if (spins > 4096) std::this_thread::yield();
      }
    }
    T* const to = out_ + row * cols_;
    int64_t c = 0;
    for (; c + Lanes::kWidth <= cols_; c += Lanes::kWidth) {
      Lanes::store(to + c, Lanes::fma(Lanes::splat(weight), Lanes::load(from + c), Lanes::load(to + c)));
    }
    for (; c < cols_; ++c) to[c] = narrow<T>(std::fma(weight, widen(from[c]), widen(to[c])));
    if (lock) lock->store(false, std::memory_order_release);
  }

 private:
  T* out_;
  int64_t cols_;
  Lock* locks_ = nullptr;
};

template <class T>
void add_atomically(T* to, Acc<T> term) {
  T seen, sum;
  __atomic_load(to, &seen, __ATOMIC_RELAXED);
  do sum = narrow<T>(widen(seen) + term);
  while (!__atomic_compare_exchange(to, &seen, &sum, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}

template <class T, class Index>
void add_elements(Host& host, const Cube& grad, const Picks& shared, const Index* index, PickCheck check,
                  T* out) {
  host.stage("embedlab::atomic_add");
  const Strips strips(shared, std::min<int64_t>(shared.inner, kLine / sizeof(T)));
  const int workers = workers_for(host, element_count(shared) * 16);
  // Sharing a strip makes each add several times dearer, so it pays only when most workers would sit idle.
  const int64_t parts = strips.count * 8 <= workers ? workers / strips.count : 1;
  for_ranges(host, strips.count * parts, element_count(shared) * 16 / (strips.count * parts),
             [&, picks = shared, grad, check](int64_t begin, int64_t end) {
               for (int64_t task = begin; task < end; ++task) {
                 const Strip strip = strips[task / parts];
                 const Index* at = index + strip.outer * picks.outer_stride + strip.col * picks.inner_stride;
                 const T* from = static_cast<const T*>(grad.data) + strip.outer * grad.outer_stride +
                                 strip.col * grad.inner_stride;
                 T* const to = out + strip.outer * picks.rows * picks.inner + strip.col;
                 const auto add = [&](int64_t j, int64_t c) EMBEDLAB_LAMBDA {
                   const int64_t row = check(at[j * picks.along_stride + c * picks.inner_stride]);
                   if (row < 0) return;
                   T* const sum = to + row * picks.inner + c;
                   const Acc<T> term = widen(from[j * grad.along_stride + c * grad.inner_stride]);
                   if (parts > 1) add_atomically(sum, term);
                   else *sum = narrow<T>(widen(*sum) + term);
                 };
                 const int64_t first = share(picks.count, task % parts, parts),
                               stop = share(picks.count, task % parts + 1, parts);
                 for (int64_t j = first; picks.inner == 1 && j < stop; ++j) add(j, 0);
                 for (int64_t j = first; picks.inner > 1 && j < stop; ++j) {
                   prefetch_span(uintptr_t(at) + (j + 16) * picks.along_stride * sizeof(Index),
                                 strip.width * sizeof(Index));
                   prefetch(uintptr_t(from) + (j + 16) * grad.along_stride * sizeof(T));
                   for (int64_t c = 0; c < strip.width; ++c) add(j, c);
                 }
               }
             });
}

}  // namespace

void Kernels::spread_atomic(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags,
                            void* out) const {
  check_offsets(host, bags, entries.count);
  if (!has_elements(host, entries, grad.cols)) return;
  zero_in_parallel(host, out, entries.rows * grad.cols * grad.element_size);
  IndexGuard guard(entries.rows);
  with_dtype(grad.dtype, [&]<class T>(T) {
    const Acc<T>* means = mean_weights<T>(host, entries, bags);
    const RowAdder<T> adder(host, out, grad.cols, entries.count);
    const int64_t ahead = rows_ahead(adder.row_bytes());
    for_ranges(host, entries.count, adder.row_bytes(), [&](int64_t begin, int64_t end) {
      for_entries(bags, entries.count, begin, end, [=, check = guard.check()](int64_t i, int64_t b) {
        adder.prefetch_row(entries.indices[std::min(i + ahead, end - 1)]);
        const int64_t row = check(entries.indices[i]);
        if (row == entries.padding) return;
        const Acc<T> weight = term_weight<T>(entries, i);
        adder.add(row, static_cast<const T*>(grad.data) + b * grad.row_stride,
                  means ? weight * means[b] : weight);
      });
    });
  });
  guard.raise_if_failed(host);
}

void Kernels::scatter_atomic(Host& host, const Cube& grad, const Picks& picks, void* out) const {
  zero_in_parallel(host, out, picks.outer * picks.rows * picks.inner * grad.element_size);
  if (element_count(picks) == 0) return;
  IndexGuard guard(picks.rows);
  const PickCheck check{guard.check(), picks.skip_empty};
  with_dtype(grad.dtype, [&]<class T>(T) {
    if (!picks_rows(picks, grad)) {
      return with_indices(picks.index, [&](const auto* index) {
        add_elements(host, grad, picks, index, check, static_cast<T*>(out));
      });
    }
    const RowAdder<T> adder(host, out, picks.inner, picks.outer * picks.count);
    const int64_t ahead = rows_ahead(adder.row_bytes());
    for_ranges(host, picks.outer * picks.count, adder.row_bytes(), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t row = check(row_pick(picks, i)), base = row_offset(picks, i, picks.rows, 0);
        adder.prefetch_row(int64_t(uint64_t(base) + row_pick(picks, std::min(i + ahead, end - 1))));
        const T* from =
            static_cast<const T*>(grad.data) + row_offset(picks, i, grad.outer_stride, grad.along_stride);
        if (row >= 0) adder.add(base + row, from, 1);
      }
    });
  });
  guard.raise_if_failed(host);
}

}  // namespace embedlab::cpu
