// The elementwise scatter without a sort, for outputs whose strips fit in the cache.
//
// One worker adds a strip's terms in source order, straight into accumulators, and counts them. When an
// element's count reaches kChunk, its sum moves to a list. That list then holds the terms of the next level,
// in order.
#pragma once

#include <utility>

#include "cpu/memory.h"
#include "cpu/picks.h"

namespace embedlab::cpu {

template <class A>
class ChunkedSums {
 public:
  struct Spill {
    int64_t slot;
    A sum;
  };
  // Each full chunk spills once, and may bring its element's last chunk along.
  static int64_t spill_capacity(int64_t terms) { return 2 * (terms / kChunk); }

  // `sums` and `counts` start as zeros.
  ChunkedSums(A* sums, uint8_t* counts, Spill* spills)
      : sums_(sums), counts_(counts), spills_(spills), end_(spills) {}

  EMBEDLAB_INLINE void add(int64_t slot, A term) {
    sums_[slot] += term;
    if (__builtin_expect(++counts_[slot] == kChunk, 0)) spill(slot);
  }

  EMBEDLAB_INLINE void prefetch_slot(uint64_t slot) const {
    prefetch(uintptr_t(sums_) + slot * sizeof(A));
    prefetch(uintptr_t(counts_) + slot);
  }

  // Leaves the finished sums in `sums`.
  void finish() {
    while (end_ != spills_) {
      for (const Spill *full = spills_, *stop = end_; full != stop; ++full) {
        if (counts_[full->slot]) spill(full->slot);
      }
      // The next level's spills overwrite entries that have been read already.
      for (const Spill *term = spills_, *stop = std::exchange(end_, spills_); term != stop; ++term)
        add(term->slot, term->sum);
    }
  }

 private:
  EMBEDLAB_INLINE void spill(int64_t slot) {
    *end_++ = {slot, std::exchange(sums_[slot], A(0))};
    counts_[slot] = 0;
  }

  A* sums_;
  uint8_t* counts_;
  Spill *spills_, *end_;
};

// Adds from[k * grad_stride] to the slot index[k * index_stride] * along + k * across, for k below `count`.
template <class T, class Index>
EMBEDLAB_INLINE void add_terms(ChunkedSums<Acc<T>>& sums, const Index* index, const T* from, PickCheck check,
                               int64_t count, int64_t index_stride, int64_t grad_stride, int64_t along,
                               int64_t across) {
  int64_t k = 0;
  // Four rows are read ahead of the stores, so that no store's address waits for a load behind another store.
  for (; k + 4 <= count; k += 4) {
    uint64_t rows[4];
    bool valid = true;
    EMBEDLAB_UNROLL
    for (int u = 0; u < 4; ++u) {
      rows[u] = int64_t(index[(k + u) * index_stride]);
      valid = valid && rows[u] < check.check.bound;
    }
    if (__builtin_expect(!valid, 0)) break;
    EMBEDLAB_UNROLL
    for (int u = 0; u < 4; ++u)
      sums.add(rows[u] * along + (k + u) * across, widen(from[(k + u) * grad_stride]));
  }
  for (; k < count; ++k) {
    const int64_t row = check(index[k * index_stride]);
    if (row >= 0) sums.add(row * along + k * across, widen(from[k * grad_stride]));
  }
}

// Rounds `count` sums into `to` and clears them for the next strip.
template <class T>
EMBEDLAB_INLINE void drain(T* to, Acc<T>* sums, int64_t count, bool streaming) {
  using Lanes = Simd<T>;
  int64_t c = 0;
  for (; c + Lanes::kWidth <= count; c += Lanes::kWidth) {
    Lanes::store(to + c, read<typename Lanes::Value>(sums + c), streaming);
    write(sums + c, typename Lanes::Value{});
  }
  for (; c < count; ++c) to[c] = narrow<T>(std::exchange(sums[c], Acc<T>(0)));
}

inline int64_t strip_width(const Picks& picks, int element_size) {
  return std::min<int64_t>(picks.inner, kLine / element_size);
}

template <class T, class Index>
void scatter_strips(Host& host, const Cube& grad, const Picks& shared, const Index* index, PickCheck check,
                    T* out) {
  using A = Acc<T>;
  using Sums = ChunkedSums<A>;
  host.stage("embedlab::reduce");
  const int64_t width = strip_width(shared, sizeof(T)), slots = shared.rows * width;
  const Strips strips(shared, width);
  const int64_t out_bytes = shared.outer * shared.rows * shared.inner * sizeof(T),
                bytes = element_count(shared) * 16 + out_bytes;
  const int workers = int(std::min<int64_t>(workers_for(host, bytes), strips.count));
  const int64_t tasks = std::min(strips.count, tasks_for(workers, bytes));
  const PerWorker<A> all_sums(host, workers, slots);
  const PerWorker<uint8_t> all_counts(host, workers, slots);
  const PerWorker<typename Sums::Spill> all_spills(host, workers, Sums::spill_capacity(shared.count * width));
  const bool contiguous = width == shared.inner;
  // Strips narrower than the output write one line a row, which the hardware cannot prefetch: stream those
  // sooner.
  const bool streaming = contiguous ? worth_streaming(out_bytes) && slots % Simd<T>::kWidth == 0
                                    : worth_streaming(4 * out_bytes) && shared.inner % width == 0;

  for_tasks(host, workers, tasks, [&, picks = shared, grad, check, width](int64_t task, int worker) {
    A* const sums = all_sums[worker];
    if (task == worker) std::fill_n(sums, slots, A(0));  // its first task; `drain` clears them from then on
    for (int64_t s = share(strips.count, task, tasks), stop = share(strips.count, task + 1, tasks); s < stop;
         ++s) {
      const Strip strip = strips[s];
      memset(all_counts[worker], 0, slots);
      Sums strip_sums(sums, all_counts[worker], all_spills[worker]);
      const Index* at = index + strip.outer * picks.outer_stride + strip.col * picks.inner_stride;
      const T* from =
          static_cast<const T*>(grad.data) + strip.outer * grad.outer_stride + strip.col * grad.inner_stride;
      const auto add_run = [&](auto... shape)
                               EMBEDLAB_LAMBDA { add_terms(strip_sums, at, from, check, shape...); };
      if (width > 1) {
        const bool unit = picks.inner_stride == 1 && grad.inner_stride == 1;
        for (int64_t j = 0; j < picks.count; ++j, at += picks.along_stride, from += grad.along_stride) {
          prefetch_span(uintptr_t(at) + 16 * picks.along_stride * sizeof(Index), width * sizeof(Index));
          prefetch(uintptr_t(from) + 16 * grad.along_stride * sizeof(T));
          if (unit && strip.width == kLine / sizeof(T))
            add_run(kLine / sizeof(T), 1, 1, kLine / sizeof(T), 1);
          else add_run(strip.width, picks.inner_stride, grad.inner_stride, width, 1);
        }
      } else if (picks.along_stride == 1 && grad.along_stride == 1) {
        constexpr int64_t kStep = 32;
        const bool uncached = slots * sizeof(A) > 512 << 10;
        for (int64_t j = 0; j < picks.count; j += kStep, at += kStep, from += kStep) {
          prefetch_span(uintptr_t(at) + 2048, kStep * sizeof(Index));
          prefetch_span(uintptr_t(from) + 1024, kStep * sizeof(T));
          for (int64_t k = kStep; uncached && j + 2 * kStep <= picks.count && k < 2 * kStep; ++k)
            strip_sums.prefetch_slot(at[k]);
          add_run(std::min(kStep, picks.count - j), 1, 1, 1, 0);
        }
      } else {
        add_run(picks.count, picks.along_stride, grad.along_stride, 1, 0);
      }
      strip_sums.finish();

      T* const to = out + strip.outer * picks.rows * picks.inner + strip.col;
      if (contiguous) drain(to, sums, slots, streaming);
      for (int64_t row = 0; !contiguous && row < picks.rows; ++row)
        drain(to + row * picks.inner, sums + row * width, strip.width, streaming);
    }
  });
}

}  // namespace embedlab::cpu
