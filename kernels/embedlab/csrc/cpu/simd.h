// Vectors of accumulators, with loads and stores in any storage dtype.
//
// Every x86 intrinsic here has a portable twin with the same bits; -DEMBEDLAB_PORTABLE selects the twins.
// Vectors are 32 bytes. Only sums of rows gain from other sizes, which row_lanes.h chooses.
#pragma once

#include "common/order.h"

#if defined(__AVX2__) && defined(__FMA__) && defined(__F16C__) && !defined(EMBEDLAB_PORTABLE)
#define EMBEDLAB_AVX2 1
#include <immintrin.h>
#endif

#define EMBEDLAB_PRAGMA(text) _Pragma(#text)
#define EMBEDLAB_UNROLL_BY(count) EMBEDLAB_PRAGMA(GCC unroll count)
#define EMBEDLAB_UNROLL EMBEDLAB_UNROLL_BY(16)
#define EMBEDLAB_LAMBDA __attribute__((always_inline))

namespace embedlab::cpu {

constexpr int kLine = 64, kPage = 4096;

template <class Element, int Count>
struct VectorOf {
  typedef Element type __attribute__((vector_size(sizeof(Element) * Count)));
};
template <class Element, int Count>
using Vector = typename VectorOf<Element, Count>::type;

template <class Value>
EMBEDLAB_INLINE Value read(const void* from) {
  Value value;
  memcpy(&value, from, sizeof value);
  return value;
}

#ifdef __AVX512F__
constexpr int kWidestVector = 64;
#else
constexpr int kWidestVector = 32;
#endif

// Skylake's server cores write a large output 1.4 times as fast through the cache, if they fetch ahead.
#if defined(__skylake_avx512__) || defined(__cascadelake__) || defined(__cooperlake__)
constexpr int kFetchedAheadOfWrites = 2048;
#else
constexpr int kFetchedAheadOfWrites = 0;
#endif

// A streaming write goes past the cache, which spares reading the line first. It needs `to` aligned to the
// value.
template <class Value>
EMBEDLAB_INLINE void write(void* to, Value value, [[maybe_unused]] bool streaming = false) {
#ifdef EMBEDLAB_AVX2
  if constexpr (sizeof value == 16 || sizeof value == 32 || sizeof value == kWidestVector) {
    if (streaming) {
      if constexpr (kFetchedAheadOfWrites > 0) {
        __builtin_prefetch(reinterpret_cast<void*>(uintptr_t(to) + kFetchedAheadOfWrites), 1);
        memcpy(to, &value, sizeof value);
      } else if constexpr (sizeof value == 16) {
        _mm_stream_si128(static_cast<__m128i*>(to), __m128i(value));
      } else if constexpr (sizeof value == 32) {
        _mm256_stream_si256(static_cast<__m256i*>(to), __m256i(value));
      } else {
        _mm512_stream_si512(static_cast<__m512i*>(to), __m512i(value));
      }
      // Keeps the compiler from reordering such writes: a line that is filled in bits and pieces goes out
      // slowly.
      asm volatile("" ::: "memory");
      return;
    }
  }
#endif
  memcpy(to, &value, sizeof value);
}

// Orders this thread's streaming writes before whatever it does next.
EMBEDLAB_INLINE void finish_streaming() {
#ifdef EMBEDLAB_AVX2
  _mm_sfence();
#endif
}

// Takes an integer so that the address of a bad index can be formed, and ignored, before the index is
// checked.
EMBEDLAB_INLINE void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}
EMBEDLAB_INLINE void prefetch(const void* address) { __builtin_prefetch(address); }

// Hides where a pointer came from. The compiler then reaches a tile's vectors by constant offsets from it,
// instead of spending a register and an addition on each.
template <class Address>
EMBEDLAB_INLINE Address opaque(Address pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

template <class T, int Bytes = 32>
struct Simd {
  static constexpr int kWidth = Bytes / sizeof(Acc<T>);
  using Value = Vector<Acc<T>, kWidth>;

  static EMBEDLAB_INLINE Value splat(Acc<T> x) { return x - Value{}; }  // unlike x + 0, this keeps -0

  static EMBEDLAB_INLINE Value fma(Value a, Value b, Value c) {
#ifdef EMBEDLAB_AVX2
    if constexpr (sizeof(Acc<T>) == 4 && Bytes == 32) return _mm256_fmadd_ps(a, b, c);
    else if constexpr (sizeof(Acc<T>) == 4) return _mm_fmadd_ps(a, b, c);
    else if constexpr (Bytes == 32) return _mm256_fmadd_pd(a, b, c);
    else return _mm_fmadd_pd(a, b, c);
#else
    EMBEDLAB_UNROLL
    for (int k = 0; k < kWidth; ++k) c[k] = std::fma(a[k], b[k], c[k]);
    return c;
#endif
  }

  static EMBEDLAB_INLINE Value sqrt(Value x) {
#ifdef EMBEDLAB_AVX2
    if constexpr (kWidth == 8) return _mm256_sqrt_ps(x);
    else return _mm256_sqrt_pd(x);
#else
    EMBEDLAB_UNROLL
    for (int k = 0; k < kWidth; ++k) x[k] = std::sqrt(x[k]);
    return x;
#endif
  }

  static EMBEDLAB_INLINE Value load(const T* from) {
    if constexpr (sizeof(T) > 2) {
      return read<Value>(from);
#ifdef EMBEDLAB_AVX2
    } else if constexpr (Bytes == 16) {
      const auto bits = __m128i{read<long long>(from), 0};
      return std::is_same_v<T, Half> ? Value(_mm_cvtph_ps(bits)) : Value(_mm_unpacklo_epi16(__m128i{}, bits));
    } else {
      if constexpr (std::is_same_v<T, Half>) return _mm256_cvtph_ps(read<__m128i>(from));
      // Both halves get all eight values, so one in-lane shuffle can place them.
      const __m256i place = _mm256_setr_epi8(-1, -1, 0, 1, -1, -1, 2, 3, -1, -1, 4, 5, -1, -1, 6, 7,  //
                                             -1, -1, 8, 9, -1, -1, 10, 11, -1, -1, 12, 13, -1, -1, 14, 15);
      return Value(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(read<__m128i>(from)), place));
#else
    } else {
      Value value;
      EMBEDLAB_UNROLL
      for (int k = 0; k < kWidth; ++k) value[k] = widen(from[k]);
      return value;
#endif
    }
  }

  static EMBEDLAB_INLINE void store(T* to, Value value, bool streaming = false) {
    if constexpr (sizeof(T) > 2) {
      write(to, value, streaming);
    } else if constexpr (Bytes == 16) {
      T rounded[2 * kWidth];
      Simd<T>::store(rounded, typename Simd<T>::Value{value[0], value[1], value[2], value[3]});
      memcpy(to, rounded, kWidth * sizeof(T));
    } else {
#ifdef EMBEDLAB_AVX2
      if constexpr (std::is_same_v<T, Half>)
        return write(to, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT), streaming);
      const auto bits = Vector<uint32_t, 8>(value);
      const auto rounded = __m256i(value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
      write(to, _mm_packus_epi32(_mm256_castsi256_si128(rounded), _mm256_extracti128_si256(rounded, 1)),
            streaming);
#else
      EMBEDLAB_UNROLL
      for (int k = 0; k < kWidth; ++k) to[k] = narrow<T>(value[k]);
#endif
    }
  }
};

// For rows narrower than a whole vector.
template <class T>
using HalfSimd = Simd<T, 16>;

// The same interface one column at a time, for rows narrower than a vector.
template <class T>
struct Scalar : ScalarMath<Acc<T>> {
  static constexpr int kWidth = 1;
  using Value = Acc<T>;

  static EMBEDLAB_INLINE Value load(const T* from) { return widen(*from); }
  static EMBEDLAB_INLINE void store(T* to, Value value, bool = false) { *to = narrow<T>(value); }
};

template <class T, class Body>
EMBEDLAB_INLINE void with_lanes(int64_t cols, Body&& body) {
  if (cols >= Simd<T>::kWidth) body(Simd<T>{});
  else body(Scalar<T>{});
}

// A table's row with any column stride, rescaled by max_norm's factor as it is read.
template <class T>
struct RowView {
  const T* data;
  int64_t col_stride;
  Acc<T> factor;

  EMBEDLAB_INLINE RowView from(int64_t col) const { return {data + col * col_stride, col_stride, factor}; }

  template <class Lanes>
  EMBEDLAB_INLINE typename Lanes::Value load(int64_t col) const {
    T staged[Lanes::kWidth];
    const T* at = data + col;
    if (__builtin_expect(col_stride != 1, 0)) {
      for (int k = 0; k < Lanes::kWidth; ++k) staged[k] = data[(col + k) * col_stride];
      at = staged;
    }
    if (factor == 1) return Lanes::load(at);
    Lanes::store(staged, Lanes::load(at) * factor);
    return Lanes::load(staged);
  }
};

template <class T>
EMBEDLAB_INLINE RowView<T> view_row(const Matrix& table, int64_t row, const void* clip = nullptr,
                                    int64_t entry = 0) {
  return {static_cast<const T*>(table.data) + row * table.row_stride, table.col_stride,
          clip ? static_cast<const Acc<T>*>(clip)[entry] : Acc<T>(1)};
}

}  // namespace embedlab::cpu
