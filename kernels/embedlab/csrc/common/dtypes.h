// Storage types, their accumulation types, and exact conversions between the two.
#pragma once

#include <cstring>
#include <stdexcept>
#include <type_traits>

#include "common/operands.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace embedlab {

struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <class T>
using Acc = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class To, class From>
EMBEDLAB_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

EMBEDLAB_INLINE float widen(float x) { return x; }
EMBEDLAB_INLINE double widen(double x) { return x; }
EMBEDLAB_INLINE float widen(BFloat16 x) { return bit_cast<float>(uint32_t(x.bits) << 16); }

EMBEDLAB_INLINE float widen(Half x) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(x.bits));
#else
  const uint32_t sign = uint32_t(x.bits & 0x8000) << 16, magnitude = x.bits & 0x7fff;
  if (magnitude < 0x0400) return bit_cast<float>(sign | bit_cast<uint32_t>(float(magnitude) * 0x1p-24f));
  const uint32_t rebias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
  return bit_cast<float>(sign | ((magnitude << 13) + (rebias << 23)));
#endif
}

EMBEDLAB_INLINE BFloat16 to_bfloat16(float x) {
#ifdef __CUDA_ARCH__
  return {__bfloat16_as_ushort(__float2bfloat16_rn(x))};
#else
  const uint32_t bits = bit_cast<uint32_t>(x);
  return {uint16_t(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
}

EMBEDLAB_INLINE Half to_half(float x) {
#ifdef __CUDA_ARCH__
  return {__half_as_ushort(__float2half_rn(x))};
#else
  const uint32_t bits = bit_cast<uint32_t>(x), sign = bits >> 16 & 0x8000, magnitude = bits & 0x7fffffff;
  if (magnitude >= 0x47800000) return {uint16_t(sign | (magnitude > 0x7f800000 ? 0x7e00 : 0x7c00))};
  // Below 2^-14 the result is subnormal: adding 0.5 makes the FPU round to its spacing of 2^-24.
  if (magnitude < 0x38800000) return {uint16_t(sign | bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f))};
  return {uint16_t(sign | (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13)};
#endif
}

// Rounds to nearest, ties to even.
template <class T>
EMBEDLAB_INLINE T narrow(Acc<T> x) {
  if constexpr (std::is_same_v<T, Half>) return to_half(x);
  else if constexpr (std::is_same_v<T, BFloat16>) return to_bfloat16(x);
  else return x;
}

// Calls `body` with a value of the storage type that `dtype` names.
template <class Body>
void with_dtype(Dtype dtype, Body&& body) {
  switch (dtype) {
    case Dtype::float32: return body(float{});
    case Dtype::float64: return body(double{});
    case Dtype::float16: return body(Half{});
    case Dtype::bfloat16: return body(BFloat16{});
    case Dtype::bytes: throw std::logic_error("embedlab: arithmetic on a dtype that can only be copied");
  }
}

}  // namespace embedlab
