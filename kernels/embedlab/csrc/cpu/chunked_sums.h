// Accumulators that take terms in source order and give the bits of the shared summation order.
//
// Each slot counts its terms. When a term finds its chunk full, the chunk's sum moves to a list. That list
// then holds the terms of the next level, in order.
#pragma once

#include <utility>

#include "cpu/masked.h"
#include "cpu/memory.h"

namespace embedlab::cpu {

// A slot is one element, or with `OfRows` a row of `cols`.
template <class A, bool OfRows = false>
class ChunkedSums {
 public:
  // Each full chunk spills once, and may bring its slot's last chunk along.
  static int64_t spill_bytes(int64_t terms, int64_t cols = 1) {
    return 2 * (terms / kChunk) * spill_size(cols);
  }

  // `sums` and `counts` start as zeros.
  ChunkedSums(A* sums, uint8_t* counts, char* spills, int64_t cols = 1)
      : sums_(sums), counts_(counts), spills_(spills), end_(spills), cols_(cols) {}

  A* sums() const { return sums_; }
  uint8_t* counts() const { return counts_; }
  EMBEDLAB_INLINE int64_t cols() const { return OfRows ? cols_ : 1; }

  EMBEDLAB_INLINE void clear(int64_t slots) const {
    std::fill_n(sums_, slots * cols(), A(0));
    std::fill_n(counts_, slots, 0);
  }

  EMBEDLAB_INLINE void add(int64_t slot, A term) {
    count(slot);
    sums_[slot] += term;
  }

  // Counts a term, and gives the sums that it must be added to.
  EMBEDLAB_INLINE A* counted(int64_t slot) {
    count(slot);
    return sums_ + slot * cols();
  }

  // For rows of exactly one vector.
  template <class Value>
  EMBEDLAB_INLINE void add_vector(int64_t slot, Value term) {
    count(slot);
    A* const sum = sums_ + slot * int64_t(sizeof(Value) / sizeof(A));
    write(sum, read<Value>(sum) + term);
  }

  // The row takes `Vectors` vectors, or any number for 0. The last may share columns with the one before, so
  // it is read first and written last.
  template <class Lanes, int Vectors, class T>
  EMBEDLAB_INLINE void add(int64_t slot, const T* row, A weight) {
    A* const sum = counted(slot);
    const auto added_at = [&](int64_t c) EMBEDLAB_LAMBDA {
      return Lanes::fma(Lanes::splat(weight), Lanes::load(row + c), read<typename Lanes::Value>(sum + c));
    };
    const int64_t last = Vectors == 1 ? 0 : cols() - Lanes::kWidth,
                  stop = Vectors ? (Vectors - 1) * Lanes::kWidth : last;
    const auto ending = added_at(last);
    EMBEDLAB_UNROLL_BY(2)
    for (int64_t c = 0; c < stop; c += Lanes::kWidth) write(sum + c, added_at(c));
    write(sum + last, ending);
  }

  EMBEDLAB_INLINE void prefetch_slot(uint64_t slot) const {
    prefetch(uintptr_t(sums_) + slot * sizeof(A)), prefetch(uintptr_t(counts_) + slot);
  }

  // Leaves the finished sums in `sums`, and a count other than 0 for each slot that got a term.
  EMBEDLAB_INLINE void finish() {
    // Only a copy's address is given away, so that a hot loop can keep this one in registers.
    if (end_ != spills_) ChunkedSums(*this).add_spills(), end_ = spills_;
  }

 private:
  void add_spills() {
    const int64_t size = spill_size(cols());
    while (end_ != spills_) {
      for (const char *full = spills_, *stop = end_; full != stop; full += size) {
        if (const auto slot = read<int64_t>(full); counts_[slot]) spill(slot);
      }
      // The next level's spills overwrite entries that have been read already.
      for (const char *term = spills_, *stop = std::exchange(end_, spills_); term != stop; term += size) {
        const A* const sum = reinterpret_cast<const A*>(term + sizeof(int64_t));
        if constexpr (OfRows)
          with_lanes<A>(cols(), [&]<class Lanes>(Lanes) { add<Lanes, 0>(read<int64_t>(term), sum, A(1)); });
        else add(read<int64_t>(term), *sum);
      }
    }
  }

  // A spill is a slot's number and then its sum.
  static EMBEDLAB_INLINE int64_t spill_size(int64_t cols) { return sizeof(int64_t) + cols * sizeof(A); }

  // A count goes down in twos, so the term after a full chunk wraps it round. The subtraction's own sign then
  // tells, and the loop needs no comparison.
  EMBEDLAB_INLINE void count(int64_t slot) {
    static_assert(2 * kChunk == -INT8_MIN);
    if (__builtin_expect(int8_t(counts_[slot] -= 2) >= 0, 0)) {
      slot = opaque(slot);  // or the hot loop would keep this path's addresses ready
      spill(slot);
      counts_[slot] -= 2;
    }
  }

  EMBEDLAB_INLINE void spill(int64_t slot) {
    write(end_, slot);
    memcpy(end_ + sizeof(int64_t), sums_ + slot * cols(), cols() * sizeof(A));
    std::fill_n(sums_ + slot * cols(), cols(), A(0));
    end_ += spill_size(cols());
    counts_[slot] = 0;
  }

  A* sums_;
  uint8_t* counts_;
  char *spills_, *end_;
  int64_t cols_;
};

// A ChunkedSums for each worker, cleared when first asked for. From then on its user keeps it clear.
template <class A, bool OfRows = false>
class Accumulators {
 public:
  Accumulators(Host& host, int workers, int64_t slots, int64_t cols = 1)
      : slots_(slots),
        cols_(cols),
        sums_(host, workers, slots * cols),
        counts_(host, workers, slots),
        cleared_(workers) {}

  EMBEDLAB_INLINE ChunkedSums<A, OfRows> of(int worker, char* spills) {
    const ChunkedSums<A, OfRows> sums(sums_[worker], counts_[worker], spills, cols_);
    if (!cleared_[worker]) sums.clear(slots_), cleared_[worker] = true;
    return sums;
  }

 private:
  int64_t slots_, cols_;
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
#ifdef EMBEDLAB_AVX512
  if (stride == 1) {
    using Lanes = Masked<T>;
    for (int64_t k = 0; k < count; k += Lanes::kWidth) {
      const Lanes within = Lanes::between(0, std::min<int64_t>(Lanes::kWidth, count - k));
      prefetch(uintptr_t(to + k) + 16 * kLine);  // masked loads do not train the hardware's
      const __m128i terms = _mm_maskz_loadu_epi8(within.mask, counts + k);
      const Lanes named{_mm_test_epi8_mask(terms, terms)};
      const Masked<Acc<T>> slots{within.mask};
      named.store(to + k, Lanes::fma(Lanes::splat(alpha), slots.load(sums + k), named.load(to + k)));
      slots.store(sums + k, typename Lanes::Value{});
      _mm_mask_storeu_epi8(counts + k, within.mask, __m128i{});
    }
    return;
  }
#endif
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
