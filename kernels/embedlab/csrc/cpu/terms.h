// The rows that a sum adds up, as lists of their addresses.
//
// Listing them apart from the sums checks each index once, several at a time, however many tiles a row has.
// It also lets bags, gradients and index widths share one set of summing loops.
#pragma once

#include "cpu/parallel.h"

namespace embedlab::cpu {

// At a time, unless they are copied or a segment has more. Their addresses stay in the L1 cache.
constexpr int64_t kListedTerms = 512;

// Where a worker's listed terms go, from the first one on.
struct Listing {
  const char** rows;
  void* weights;  // in the accumulation dtype
  char* copies;
};

class Terms {
 public:
  Matrix source;
  int64_t count;
  bool weighted = false;
  bool repeats = false;  // whether the same rows tend to come again
  bool copied = false;   // whether rows cannot be read as they lie, and are listed as copies

  virtual void list(int64_t begin, int64_t end, const Listing&) const = 0;

 protected:
  Terms(const Matrix& rows, int64_t terms) : source(rows), count(terms) {}
  ~Terms() = default;
};

// rows[k] = the address of the row values[k] & mask. Returns false if one of them is not below `bound`.
template <class Value>
bool locate_rows(const Matrix& source, const Value* values, int64_t count, uint64_t mask, uint64_t bound,
                 const char** rows) {
  const uint64_t base = uintptr_t(source.data), stride = source.row_stride * source.element_size;
  uint64_t beyond = 0;  // in its top bit
  int64_t k = 0;
#ifdef EMBEDLAB_AVX2
  if ((bound | stride) <= UINT32_MAX) {  // as AVX2 multiplies no more than 32 bits
    using Words = Vector<uint64_t, 4>;
    Words beyonds = {};
    for (; k + 8 <= count; k += 8) {
      prefetch(uintptr_t(values + k) + kListedTerms * sizeof(Value));
      EMBEDLAB_UNROLL
      for (int64_t at = k; at < k + 8; at += 4) {
        Words row;
        if constexpr (sizeof(Value) == 4)
          row = Words(_mm256_cvtepi32_epi64(read<__m128i>(values + at))) & mask;
        else row = read<Words>(values + at) & mask;
        beyonds |= row | (bound - 1 - row);
        write(rows + at, base + Words(_mm256_mul_epu32(__m256i(row), __m256i(Words{} + stride))));
      }
    }
    beyond = beyonds[0] | beyonds[1] | beyonds[2] | beyonds[3];
  }
#endif
  for (; k < count; ++k) {
    const uint64_t row = int64_t(values[k]) & mask;
    beyond |= row | (bound - 1 - row);
    rows[k] = reinterpret_cast<const char*>(base + row * stride);
  }
  return int64_t(beyond) >= 0;
}

}  // namespace embedlab::cpu
