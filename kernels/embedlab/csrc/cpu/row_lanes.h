// The vectors that a row of contiguous columns is summed in: the widest that it fills.
#pragma once

#include "cpu/masked.h"
#include "cpu/paired.h"

namespace embedlab::cpu {

// Half a vector, with Simd's interface and bits.
template <class T>
struct HalfSimd {
  static constexpr int kWidth = Simd<T>::kWidth / 2;
  using Value = Vector<Acc<T>, kWidth>;

  static EMBEDLAB_INLINE Value splat(Acc<T> x) { return x - Value{}; }

  static EMBEDLAB_INLINE Value fma(Value a, Value b, Value c) {
#ifdef EMBEDLAB_AVX2
    if constexpr (kWidth == 4) return _mm_fmadd_ps(a, b, c);
    else return _mm_fmadd_pd(a, b, c);
#else
    EMBEDLAB_UNROLL
    for (int k = 0; k < kWidth; ++k) c[k] = std::fma(a[k], b[k], c[k]);
    return c;
#endif
  }

  static EMBEDLAB_INLINE Value load(const T* from) {
    if constexpr (sizeof(T) > 2) {
      return read<Value>(from);
    } else {
#ifdef EMBEDLAB_AVX2
      const __m128i bits = _mm_loadu_si64(from);
      if constexpr (std::is_same_v<T, Half>) return _mm_cvtph_ps(bits);
      else return Value(_mm_unpacklo_epi16(__m128i{}, bits));
#else
      return Value{widen(from[0]), widen(from[1]), widen(from[2]), widen(from[3])};
#endif
    }
  }

  static EMBEDLAB_INLINE void store(T* to, Value value, bool = false) {
    if constexpr (sizeof(T) > 2) {
      write(to, value);
    } else {
      T rounded[2 * kWidth];
      Simd<T>::store(rounded, typename Simd<T>::Value{value[0], value[1], value[2], value[3]});
      memcpy(to, rounded, kWidth * sizeof(T));
    }
  }
};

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
