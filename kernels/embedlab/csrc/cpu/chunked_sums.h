// Accumulators that take terms in source order and give the bits of the shared summation order.
//
// Each counts its terms. When the count reaches kChunk, its sum moves to a list. That list then holds the
// terms of the next level, in order.
#pragma once

#include <utility>

#include "cpu/memory.h"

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

  A* sums() const { return sums_; }
  uint8_t* counts() const { return counts_; }

  void clear(int64_t slots) {
    std::fill_n(sums_, slots, A(0));
    std::fill_n(counts_, slots, 0);
  }

  EMBEDLAB_INLINE void add(int64_t slot, A term) {
    sums_[slot] += term;
    if (__builtin_expect(++counts_[slot] == kChunk, 0)) spill(slot);
  }

  EMBEDLAB_INLINE void prefetch_slot(uint64_t slot) const {
    prefetch(uintptr_t(sums_) + slot * sizeof(A));
    prefetch(uintptr_t(counts_) + slot);
  }

  // Leaves the finished sums in `sums`, and a count above 0 for each slot that got a term.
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

// A ChunkedSums for each worker, cleared when first asked for. From then on its user keeps it clear.
template <class A>
class Accumulators {
 public:
  Accumulators(Host& host, int workers, int64_t slots)
      : slots_(slots), sums_(host, workers, slots), counts_(host, workers, slots), cleared_(workers) {}

  ChunkedSums<A> of(int worker, typename ChunkedSums<A>::Spill* spills) {
    ChunkedSums<A> sums(sums_[worker], counts_[worker], spills);
    if (!cleared_[worker]) sums.clear(slots_), cleared_[worker] = true;
    return sums;
  }

 private:
  int64_t slots_;
  PerWorker<A> sums_;
  PerWorker<uint8_t> counts_;
  std::vector<char> cleared_;
};

// Rounds `count` sums into `to` and clears them.
template <class T>
EMBEDLAB_INLINE void drain(T* to, Acc<T>* sums, int64_t count, bool streaming) {
  using Lanes = Simd<T>;
  const int64_t whole = count / Lanes::kWidth * Lanes::kWidth;
  for (int64_t c = 0; c < whole; c += Lanes::kWidth) {
    Lanes::store(to + c, read<typename Lanes::Value>(sums + c), streaming);
    write(sums + c, typename Lanes::Value{});
  }
  for (int64_t c = whole; c < count; ++c) to[c] = narrow<T>(std::exchange(sums[c], Acc<T>(0)));
}

// Adds the sums that got a term into `to`, whose elements lie `stride` apart, and clears sums and counts.
template <class T>
EMBEDLAB_INLINE void drain_into(T* to, int64_t stride, Acc<T> alpha, Acc<T>* sums, uint8_t* counts,
                                int64_t count) {
  // Which slots got a term is unpredictable, so they are listed without a branch.
  constexpr int64_t kListed = 256;
  uint8_t touched[kListed];
  for (int64_t first = 0; first < count; first += kListed) {
    int listed = 0;
    for (int64_t k = 0, stop = std::min(kListed, count - first); k < stop; ++k) {
      touched[listed] = uint8_t(k);
      listed += counts[first + k] != 0;
    }
    for (int k = 0; k < listed; ++k) {
      const int64_t slot = first + touched[k];
      to[slot * stride] = added(to[slot * stride], std::exchange(sums[slot], Acc<T>(0)), alpha);
      counts[slot] = 0;
    }
  }
}

}  // namespace embedlab::cpu
