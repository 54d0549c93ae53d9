// AVX-512's vectors of 64 bytes, for the row sums. They have Simd's interface and bits.
//
// A mask cuts a row's last vector to its own columns, so they also serve rows narrower than a vector.
#pragma once

#include "cpu/simd.h"

namespace embedlab::cpu {

#if defined(EMBEDLAB_AVX2) && defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512VL__)
#define EMBEDLAB_AVX512 1

template <class T>
struct Masked {
  static constexpr int kWidth = 64 / sizeof(Acc<T>);
  using Value = Vector<Acc<T>, kWidth>;

  __mmask16 mask = (1 << kWidth) - 1;

  static EMBEDLAB_INLINE Masked between(int first, int stop) {
    return {__mmask16((1 << stop) - (1 << first))};
  }
  static EMBEDLAB_INLINE Value splat(Acc<T> x) { return x - Value{}; }

  static EMBEDLAB_INLINE Value fma(Value a, Value b, Value c) {
    if constexpr (kWidth == 16) return _mm512_fmadd_ps(a, b, c);
    else return _mm512_fmadd_pd(a, b, c);
  }

  EMBEDLAB_INLINE Value load(const T* from) const {
    if constexpr (std::is_same_v<T, double>) return _mm512_maskz_loadu_pd(mask, from);
    else if constexpr (std::is_same_v<T, float>) return _mm512_maskz_loadu_ps(mask, from);
    else if constexpr (std::is_same_v<T, Half>) return _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(mask, from));
    else return widened(_mm256_maskz_loadu_epi16(mask, from));
  }

  // Only a whole vector can be streamed.
  EMBEDLAB_INLINE void store(T* to, Value value, bool streaming = false) const {
    if constexpr (sizeof(T) == 2) {
      const __m256i rounded = narrowed(value);
      streaming ? write(to, rounded, true) : _mm256_mask_storeu_epi16(to, mask, rounded);
    } else if (streaming) {
      write(to, value, true);
    } else if constexpr (kWidth == 16) {
      _mm512_mask_storeu_ps(to, mask, value);
    } else {
      _mm512_mask_storeu_pd(to, mask, value);
    }
  }

 private:
  static EMBEDLAB_INLINE Value widened(__m256i bfloats) {
#ifdef __AVX512VBMI__
    // One shuffle in place of two instructions: bytes 2k and 2k + 1 go to the top of lane k, over zeros.
    constexpr Vector<uint32_t, 16> kLane{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return Value(_mm512_maskz_permutexvar_epi8(
        0xcccc'cccc'cccc'cccc, __m512i(kLane * 0x0202'0000 + 0x0100'0000), _mm512_castsi256_si512(bfloats)));
#else
    return Value(_mm512_slli_epi32(_mm512_cvtepu16_epi32(bfloats), 16));
#endif
  }

  static EMBEDLAB_INLINE __m256i narrowed(Value value) {
    if constexpr (std::is_same_v<T, Half>) return _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
#if defined(__AVX512BF16__) && defined(__AVX512DQ__)
    // The instruction for this flushes subnormals and keeps NaN payloads.
    constexpr int kSubnormalOrNan = 0xa1;
    if (__builtin_expect(!_mm512_fpclass_ps_mask(value, kSubnormalOrNan), 1))
      return __m256i(_mm512_cvtneps_pbh(value));
#endif
    const auto bits = Vector<uint32_t, 16>(value);
    return _mm512_cvtepi32_epi16(__m512i(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16));
  }
};

#endif

template <class Lanes>
constexpr bool kMasks = requires(Lanes lanes) { lanes.mask; };

}  // namespace embedlab::cpu
