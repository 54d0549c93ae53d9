// Sixteen bfloat16 columns as two vectors, of the even columns and the odd ones. They have Simd's bits.
//
// A bfloat16 is the top half of a float32. So a shift and a mask widen all sixteen, and they are rounded
// together, with nothing moving between lanes.
#pragma once

#include "cpu/simd.h"

#ifdef EMBEDLAB_AVX2
namespace embedlab::cpu {

struct Paired {
  static constexpr int kWidth = 16;
  using Floats = Simd<float>;
  using Words = Vector<uint32_t, 8>;
  using Halves = Vector<int16_t, 16>;

  struct Value {
    Floats::Value even, odd;

    EMBEDLAB_INLINE Value operator+(Value other) const { return {even + other.even, odd + other.odd}; }
    EMBEDLAB_INLINE Value operator/(float divisor) const { return {even / divisor, odd / divisor}; }
  };

  static EMBEDLAB_INLINE Value splat(float x) { return {Floats::splat(x), Floats::splat(x)}; }
  static EMBEDLAB_INLINE Value fma(Value a, Value b, Value c) {
    return {Floats::fma(a.even, b.even, c.even), Floats::fma(a.odd, b.odd, c.odd)};
  }

  static EMBEDLAB_INLINE Value load(const BFloat16* from) {
    Words pairs = read<Words>(from);
    asm("" : "+x"(pairs));  // or the compiler loads it twice
    return {Floats::Value(pairs << 16), Floats::Value(pairs & 0xffff0000)};
  }

  static EMBEDLAB_INLINE void store(BFloat16* to, Value value, bool streaming = false) {
    const Words even = Words(value.even), odd = Words(value.odd);
    const Halves kept = merged(even >> 16, odd), dropped = merged(even, odd << 16);
    // More than half rounds up, and so does half of an odd value. A true comparison is -1.
    Halves rounded = kept - (((dropped | (kept & 1)) ^ INT16_MIN) > 0);
    if (__builtin_expect(_mm256_movemask_ps(_mm256_cmp_ps(value.even, value.odd, _CMP_UNORD_Q)), 0))
      rounded = merged(Words(value.even != value.even), Words(value.odd != value.odd)) ? 0x7fc0 : rounded;
    write(to, rounded, streaming);
  }

  // Stores +0 plus what it loads, which changes only -0 and NaN.
  static EMBEDLAB_INLINE void copy(BFloat16* to, const BFloat16* from, bool streaming) {
    const Halves bits = read<Halves>(from), magnitude = bits & 0x7fff;
    write(to, magnitude > 0x7f80 ? 0x7fc0 : Halves(_mm256_sign_epi16(__m256i(bits), __m256i(magnitude))),
          streaming);
  }

 private:
  // The low half of each of the first's words, and the high half of the second's.
  static EMBEDLAB_INLINE Halves merged(Words low, Words high) {
    return Halves(_mm256_blend_epi16(__m256i(low), __m256i(high), 0xaa));
  }
};

}  // namespace embedlab::cpu
#endif
