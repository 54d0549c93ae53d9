// The arithmetic that every device shares, so that a result's bits depend on its inputs alone.
//
// Sums over lookups: take an output element's terms in source order and cut them into chunks of kChunk. Sum
// each chunk left to right from +0, in Acc; a weighted term is one fused multiply-add. Sum the chunk sums by
// the same rule until one value is left, divide it if the op asks for that, and round once to the storage
// dtype.
//
// Sums along a row (dot products in Acc, norms in float64): lane l folds columns l, l + kLanes, ... in order
// from +0. Then lane l takes in lane l + 16, l + 8, l + 4, l + 2 and l + 1. A dot product finally adds +0,
// which hides whether a lane past the row's end was skipped or fed zeros.
#pragma once

#include <cmath>

#include "common/dtypes.h"
#include "common/operands.h"

namespace embedlab {

constexpr int kChunk = 64;
constexpr int kLanes = 32;

EMBEDLAB_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The number of bits that hold every value in [0, count).
EMBEDLAB_INLINE int bits_for(int64_t count) {
  int bits = 0;
  while (bits < 63 && (int64_t(1) << bits) < count) ++bits;
  return bits;
}

// Correctly rounded operations on one value. The CPU's vectors have the same ones.
template <class A>
struct ScalarMath {
  static EMBEDLAB_INLINE A splat(A x) { return x; }
  static EMBEDLAB_INLINE A fma(A a, A b, A c) {
    if constexpr (std::is_same_v<A, double>) return ::fma(a, b, c);
    else return ::fmaf(a, b, c);
  }
  static EMBEDLAB_INLINE A sqrt(A x) {
    if constexpr (std::is_same_v<A, double>) return ::sqrt(x);
    else return ::sqrtf(x);
  }
};

// The weight of entry i in a pooled or atomic sum. A weight of 1 gives the bits of a plain addition.
template <class T>
EMBEDLAB_INLINE Acc<T> term_weight(const Entries& entries, int64_t i) {
  Acc<T> weight = entries.weights ? widen(static_cast<const T*>(entries.weights)[i]) : Acc<T>(1);
  return entries.frequencies ? weight / Acc<T>(entries.frequencies[i]) : weight;
}

// Rounds through the storage dtype, so that clipping on the fly has the bits of rescaling the table.
template <class T>
EMBEDLAB_INLINE Acc<T> clipped(Acc<T> value, Acc<T> factor) {
  return widen(narrow<T>(value * factor));
}

// Adding into an existing value is one more step, between the finished sum and its rounding.
template <class T>
EMBEDLAB_INLINE T added(T old, Acc<T> sum, Acc<T> alpha) {
  return narrow<T>(ScalarMath<Acc<T>>::fma(alpha, sum, widen(old)));
}

// Folds one element into a lane of a p-norm. Lanes start at norm_identity.
EMBEDLAB_INLINE double norm_identity(double p) { return p == -INFINITY ? INFINITY : 0.0; }

EMBEDLAB_INLINE double norm_merge(double a, double b, double p) {
  if (p == INFINITY) return a > b || a != a ? a : b;
  if (p == -INFINITY) return a < b || a != a ? a : b;
  return a + b;
}

EMBEDLAB_INLINE double norm_fold(double lane, double x, double p) {
  if (p == 2) return ::fma(x, x, lane);
  if (p == 1 || p == INFINITY || p == -INFINITY) return norm_merge(lane, ::fabs(x), p);
  if (p == 0) return lane + (x != x ? x : double(x != 0));
  return lane + ::pow(::fabs(x), p);
}

// What a row is multiplied by, given its merged lanes: 1 unless its norm exceeds the limit. NaN never does.
template <class T>
EMBEDLAB_INLINE Acc<T> clip_factor(double merged, const NormLimit& limit) {
  const double p = limit.p;
  const bool rootless = p == 1 || p == 0 || p == INFINITY || p == -INFINITY;
  double norm = p == 2 ? ::sqrt(merged) : rootless ? merged : ::pow(merged, 1 / p);
  // Rounded to Acc, a float32 row that was normalised to the limit does not count as above it.
  if (norm < 1e38) norm = double(Acc<T>(norm));
  return norm > limit.max_norm ? Acc<T>(limit.max_norm / (norm + 1e-7)) : Acc<T>(1);
}

}  // namespace embedlab
