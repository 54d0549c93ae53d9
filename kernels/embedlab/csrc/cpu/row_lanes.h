// The vectors that a row of contiguous columns is summed in: the widest that it fills.
#pragma once

#include "cpu/masked.h"
#include "cpu/paired.h"

namespace embedlab::cpu {

template <int Vectors>
using AtMost = std::integral_constant<int, Vectors>;
using AnyNumber = AtMost<INT32_MAX>;

// Calls body(lanes, most), where `most` bounds the vectors of a row that gets those lanes.
template <class T, class Body>
EMBEDLAB_INLINE void with_row_lanes([[maybe_unused]] int64_t cols, Body&& body) {
#ifdef EMBEDLAB_AVX512
  body(Masked<T>{}, AnyNumber{});
#else
#ifdef EMBEDLAB_AVX2
  constexpr bool kPairs = std::is_same_v<T, BFloat16>;
  if constexpr (kPairs) {
    if (cols >= Paired::kWidth) return body(Paired{}, AnyNumber{});
  }
#else
  constexpr bool kPairs = false;
#endif
  if (cols >= Simd<T>::kWidth) body(Simd<T>{}, std::conditional_t<kPairs, AtMost<2>, AnyNumber>{});
  else if (cols >= HalfSimd<T>::kWidth) body(HalfSimd<T>{}, AtMost<2>{});
  else body(Scalar<T>{}, AtMost<HalfSimd<T>::kWidth - 1>{});
#endif
}

}  // namespace embedlab::cpu
