// The raw-pointer descriptions of tensors that kernels take. All are trivially copyable kernel arguments.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define EMBEDLAB_INLINE __host__ __device__ __forceinline__
#else
#define EMBEDLAB_INLINE inline __attribute__((always_inline))
#endif

namespace embedlab {

// `Acc`, in the comments, is float64 for float64 and float32 for the rest. `bytes` can only be copied.
enum class Dtype : int { float32, float64, float16, bfloat16, bytes };

struct Matrix {
  void* data;
  Dtype dtype;
  int element_size;  // 1, 2, 4, 8 or 16
  int64_t rows, cols;
  int64_t row_stride, col_stride;
};

// A contiguous int32 or int64 array.
struct Indices {
  const void* data;
  bool wide;

  EMBEDLAB_INLINE int64_t operator[](int64_t i) const {
    return wide ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }
};

struct MutableIndices {
  void* data;
  bool wide;

  EMBEDLAB_INLINE void set(int64_t i, int64_t value) const {
    if (wide) static_cast<int64_t*>(data)[i] = value;
    else static_cast<int32_t*>(data)[i] = int32_t(value);
  }
};

// The lookups of one call. The three optional arrays are contiguous, with one value per entry.
struct Entries {
  Indices indices;
  int64_t count;
  int64_t rows;                // a valid index lies in [0, rows)
  int64_t padding;             // the row that takes no part, or -1
  const void* weights;         // sample weights, in the storage dtype
  const int64_t* frequencies;  // from count_frequencies
  const void* clip;            // from clip_factors, in Acc
};

// How entries group into bags. An embedding has no offsets and bags of size 1.
//
// Valid offsets start at 0, never decrease and never exceed the entry count. There may be one more offset
// than there are bags. It is validated and otherwise ignored: the last bag always ends with the entries.
struct Bags {
  Indices offsets;  // null data: every bag holds `size` entries
  int64_t offset_count;
  int64_t count;  // 0 only if there are no entries
  int64_t size;
  bool mean;  // never together with sample weights
  // CUDA only: take the first offset as 0 and never read the closing one, as stock's CUDA kernel does.
  bool ignore_ends;

  // Where bag `b` starts, for b in [0, count].
  EMBEDLAB_INLINE int64_t start(int64_t b, int64_t entries) const {
    return b == count ? entries : offsets.data ? offsets[b] : b * size;
  }
};

// A gather operand seen as (outer, along, inner), where `along` is the gathered axis.
struct Cube {
  const void* data;
  Dtype dtype;
  int element_size;
  int64_t outer_stride, along_stride, inner_stride;
};

// A gather's index, of shape (outer, count, inner). An inner stride of 0 picks whole rows.
struct Picks {
  Indices index;  // subscripted through the strides below
  int64_t outer, count, inner;
  int64_t outer_stride, along_stride, inner_stride;
  int64_t rows;     // the source's extent along the axis: a valid index lies in [0, rows)
  bool skip_empty;  // -1 is valid too and names nothing: the argmax of an empty bag
};

// Whether an element that sums are added into ends as the mean of its terms, alone or with its old value.
enum class Mean : int { none, of_terms, with_old };

// Existing values that sums are added into: rows of contiguous columns, in the terms' dtype. They are aligned
// only to their element size, and share no memory with each other or with an input.
struct Addend {
  void* data;
  int64_t row_stride;
  double alpha;             // multiplies each finished sum
  bool disposable = false;  // nobody will look at them if the call fails
  // These two need `Backend::fuses_row_adds`, and an index of whole rows with one outer slice. With `old`,
  // the values lie there, and `data` is an output that is written whole. Both are then contiguous.
  const void* old = nullptr;
  Mean mean = Mean::none;  // with an alpha of 1
};

// What stock's bag returns for its own backward.
struct BagDetails {
  MutableIndices bag_of;  // for each entry; its data may be null
  MutableIndices sizes;   // for each offset: the entries of its bag that are not padding, or 0
  bool with_sizes;        // or else all sizes are 0
};

enum class Rule : int { sgd, adagrad, adam, momentum, row_wise };

// One step of an optimizer. common/updates.h has its arithmetic.
struct Update {
  Rule rule;
  // The table in the gradient's dtype, and then the rule's state in Acc, which is one column for row_wise.
  // Columns are contiguous, and no memory is shared.
  Matrix arrays[3];
  double step_size, eps, beta1, beta2;
  bool maximize;
  double momentum, dampening;
  bool nesterov;
  double penalty;  // this multiple of a weight is added to its gradient
  double decay;    // this share of a weight is taken off before the step
  // Rows that no entry names take the step too, with a gradient of 0. The entries must then ascend.
  bool every_row;
  // With every_row, or null: a flag for each row, which is set for the rows that the entries name. A row
  // without it must have state of +0, and a step must do no more to it than decay it. Kernels may skip the
  // rest.
  bool* used;
  double scale = 1;  // a loss scale, which divides the gradient. Not for row_wise
};

// Tables that are stacked into one. Their bags come table after table, `batch` for each.
struct Tables {
  const int64_t* starts;  // each table's first row, and then the number of all rows
  int64_t count, batch;
};

// The same bags sample after sample.
struct Interleaved {
  MutableIndices rows;     // of the stacked table
  MutableIndices offsets;  // one for each bag, as wide as the given ones
  int64_t* sources;        // where each entry was before; may be null
};

struct NormLimit {
  double max_norm, p;
};

struct Coalesced {
  int64_t* keys;
  void* values;
};

}  // namespace embedlab
