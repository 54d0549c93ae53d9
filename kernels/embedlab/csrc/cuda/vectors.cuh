// Loads and stores of up to 16 bytes, and the choice of their width.
#pragma once

#include "cuda/grid.cuh"

namespace embedlab::gpu {

template <int Bytes>
using Word = std::conditional_t<
    Bytes == 16, uint4,
    std::conditional_t<
        Bytes == 8, uint2,
        std::conditional_t<Bytes == 4, uint32_t, std::conditional_t<Bytes == 2, uint16_t, uint8_t>>>>;

// Calls `body` with a word of that size, for copies of any dtype.
template <class Body>
void with_word(int bytes, Body&& body) {
  switch (bytes) {
    case 1: return body(Word<1>{});
    case 2: return body(Word<2>{});
    case 4: return body(Word<4>{});
    case 8: return body(Word<8>{});
    case 16: return body(Word<16>{});
    default: throw std::logic_error("embedlab: elements must be 1, 2, 4, 8 or 16 bytes long");
  }
}

// N neighbouring elements. They stay packed in whole registers until they are used.
template <class T, int N>
struct Vector {
  using Bits = Word<sizeof(T) * N>;
  struct Elements {
    T at[N];
  };

  Bits bits;

  // Only for memory that the running kernel does not write.
  static EMBEDLAB_DEVICE Vector load(const T* data) { return {__ldg(reinterpret_cast<const Bits*>(data))}; }

  static EMBEDLAB_DEVICE Vector rounded(const Acc<T> (&values)[N]) {
    Elements elements;
#pragma unroll
    for (int k = 0; k < N; ++k) elements.at[k] = narrow<T>(values[k]);
    return {bit_cast<Bits>(elements)};
  }

  EMBEDLAB_DEVICE void store(T* data) const { store_word(reinterpret_cast<Bits*>(data), bits); }
  EMBEDLAB_DEVICE Elements elements() const { return bit_cast<Elements>(bits); }
  EMBEDLAB_DEVICE Acc<T> operator[](int k) const { return widen(elements().at[k]); }
};

// Stores values as they are, in pieces of at most 16 bytes.
template <class V, int N>
EMBEDLAB_DEVICE void store_array(V* data, const V (&values)[N]) {
  constexpr int kPiece = N * sizeof(V) > 16 ? 16 / sizeof(V) : N;
#pragma unroll
  for (int first = 0; first < N; first += kPiece) {
    V piece[kPiece];
#pragma unroll
    for (int k = 0; k < kPiece; ++k) piece[k] = values[first + k];
    store_word(reinterpret_cast<Word<sizeof piece>*>(data + first), bit_cast<Word<sizeof piece>>(piece));
  }
}

EMBEDLAB_DEVICE float fused(float a, float b, float c) { return ::fmaf(a, b, c); }
EMBEDLAB_DEVICE double fused(double a, double b, double c) { return ::fma(a, b, c); }

template <class T, int N>
EMBEDLAB_DEVICE void add_weighted(Acc<T> (&sums)[N], Acc<T> weight, const Vector<T, N>& x) {
#pragma unroll
  for (int k = 0; k < N; ++k) sums[k] = fused(weight, x[k], sums[k]);
}

template <class A, int N>
EMBEDLAB_DEVICE void divide_all(A (&values)[N], A divisor) {
#pragma unroll
  for (int k = 0; k < N; ++k) values[k] /= divisor;
}

// A factor of 1 leaves every bit as it is.
template <class T>
EMBEDLAB_DEVICE Acc<T> clip_of(const Entries& entries, int64_t i) {
  return entries.clip ? __ldg(static_cast<const Acc<T>*>(entries.clip) + i) : Acc<T>(1);
}

// The options below are tested outside the loops, so that a batch's loads go out together.
template <class T, int Count>
EMBEDLAB_DEVICE void load_sample_weights(const Entries& entries, const uint32_t (&positions)[Count],
                                         Acc<T> (&weights)[Count]) {
#pragma unroll
  for (int u = 0; u < Count; ++u) weights[u] = 1;
  if (!entries.weights) return;
#pragma unroll
  for (int u = 0; u < Count; ++u) {
    weights[u] = Vector<T, 1>::load(static_cast<const T*>(entries.weights) + positions[u])[0];
  }
}

template <class A, int Count>
EMBEDLAB_DEVICE void divide_by_frequencies(const Entries& entries, const uint32_t (&positions)[Count],
                                           A (&weights)[Count]) {
  if (!entries.frequencies) return;
  int64_t frequencies[Count];
#pragma unroll
  for (int u = 0; u < Count; ++u) frequencies[u] = __ldg(entries.frequencies + positions[u]);
#pragma unroll
  for (int u = 0; u < Count; ++u) weights[u] /= A(frequencies[u]);
}

// The widest access, in bytes, that is aligned at the start of every row and divides its length.
inline int vector_bytes(const Matrix& m) {
  if (m.col_stride != 1) return m.element_size;
  const uint64_t bits =
      reinterpret_cast<uintptr_t>(m.data) | uint64_t(m.cols | m.row_stride) * m.element_size | 16;
  return std::max(int(bits & -bits), m.element_size);
}

template <class T, int N>
EMBEDLAB_DEVICE const T* column_start(const Matrix& m, int64_t vector) {
  return static_cast<const T*>(m.data) + (N == 1 ? vector * m.col_stride : vector * N);
}

// Calls `body(n)` with the elements per access: 16 bytes, 8 bytes or one element.
template <class T, class Body>
void with_width(int bytes, Body&& body) {
  if (bytes == 16) body(std::integral_constant<int, 16 / sizeof(T)>{});
  else if (bytes == 8) body(std::integral_constant<int, 8 / sizeof(T)>{});
  else body(std::integral_constant<int, 1>{});
}

// Calls `body(T{}, n)` with the storage type too.
template <class Body>
void with_vector(Dtype dtype, int bytes, Body&& body) {
  with_dtype(dtype, [&](auto zero) { with_width<decltype(zero)>(bytes, [&](auto n) { body(zero, n); }); });
}

}  // namespace embedlab::gpu
