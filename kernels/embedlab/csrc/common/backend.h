// What the torch bindings ask of a device's kernels. No torch header is needed on either side of it.
//
// Outputs are contiguous, uninitialised, aligned to 64 bytes and written whole. Inputs are aligned only to
// their element size. Strides count elements and may be 0. Any extent may be 0, and indices and offsets are
// validated even when there is nothing to write. A call that is too large for the kernels throws
// std::length_error before it changes any existing value.
#pragma once

#include <cstdint>

#include "common/edges.h"
#include "common/operands.h"

namespace embedlab {

// The services that one kernel call gets from its caller. Call them on the calling thread only.
class Host {
 public:
  // Uninitialised device memory from torch's allocator, aligned to 64 bytes, alive until the call returns.
  virtual void* scratch(int64_t bytes) = 0;
  // Names the work that follows, up to the next stage, for the profiler. `name` is a string literal.
  virtual void stage(const char* name) = 0;
  // Allocates a coalesced result once its size is known. Called exactly once by the `*_coalesced` kernels.
  virtual Coalesced coalesced_output(int64_t count) = 0;

  // CPU only; CUDA kernels assert on the device instead.
  virtual int threads() = 0;
  virtual void run_workers(int workers, void (*body)(int worker, void* state), void* state) = 0;
  [[noreturn]] virtual void bad_index(int64_t value, int64_t bound) = 0;
  [[noreturn]] virtual void bad_offset(int64_t position, int64_t value) = 0;

  template <class T>
  T* scratch_array(int64_t count) {
    return static_cast<T*>(scratch(count * int64_t(sizeof(T))));
  }

 protected:
  ~Host() = default;
};

// Sums follow common/order.h. The caller has already selected the device.
class Backend {
 public:
  // out[i] = table[row of i], or zeros for padding. Without `clip` and `frequencies` it copies bytes, of any
  // dtype. With them: round(clipped(x) / frequency). `entries.weights` is null.
  virtual void lookup(Host&, const Matrix& table, const Entries&, void* out) const = 0;

  // out[b] = the sum over bag b of term_weight * clipped(table[row]). A padding entry keeps its place in its
  // chunk and adds nothing. A mean divides the finished sum by the count of entries that are not padding.
  virtual void pool(Host&, const Matrix& table, const Entries&, const Bags&, void* out) const = 0;

  // Column-wise maximum of clipped(table[row]): the first entry that is not padding, replaced only by a
  // strictly greater one. `argmax` (its data may be null) gets the winning row. Empty bags give 0 and -1.
  virtual void pool_max(Host&, const Matrix& table, const Entries&, const Bags&, void* out,
                        const MutableIndices& argmax) const = 0;

  // For bags with offsets, which pool or pool_max has validated.
  virtual void describe_bags(Host&, const Entries&, const Bags&, const BagDetails&) const = 0;

  // The transpose of lookup and pool: out[r] = the sum of weight * grad[bag of i] over the entries i of row
  // r, and zero for the padding row. The weight is the sample weight, or Acc(1) / Acc(count) for a mean.
  // `grad.col_stride` is 1. With `by_frequency` the finished sum is divided by its number of terms.
  // `entries.frequencies` and `entries.clip` are null. Rows are `entries.rows`.
  virtual void spread(Host&, const Matrix& grad, const Entries&, const Bags&, bool by_frequency,
                      void* out) const = 0;
  // The same bits, for the distinct rows that are not padding only, in ascending order. May synchronise.
  virtual void spread_coalesced(Host&, const Matrix& grad, const Entries&, const Bags&,
                                bool by_frequency) const = 0;
  // The same sum in no fixed order, added in the storage dtype. Weights are divided by `entries.frequencies`.
  virtual void spread_atomic(Host&, const Matrix& grad, const Entries&, const Bags&, void* out) const = 0;
  // The terms themselves: out[k] = round(weight * grad[bag of i] / frequency), for i = kept[k], or i = k
  // where `kept` is null. An absent weight or frequency is 1.
  virtual void spread_terms(Host&, const Matrix& grad, const Entries&, const Bags&, const int64_t* kept,
                            int64_t count, void* out) const = 0;

  // out[i] = round(<clipped(table[row of i]), grad[bag of i]> / frequency) in the lane order, or 0 for
  // padding. `grad.col_stride` is 1 and `entries.weights` is null.
  virtual void dot(Host&, const Matrix& table, const Matrix& grad, const Entries&, const Bags&,
                   void* out) const = 0;

  // out[i] = how many entries name the row of i. Padding is counted like any row.
  virtual void count_frequencies(Host&, const Entries&, int64_t* out) const = 0;

  // out[i] = clip_factor of the row of i, as Acc, for use as `Entries::clip`. Padding is not special.
  virtual void clip_factors(Host&, const Matrix& table, const Entries&, const NormLimit&,
                            void* out) const = 0;
  // Rescales each distinct row named, once and in place, the padding row too. Rows whose factor is 1 are not
  // written, and nothing is unless all indices and the offsets of `Bags` are valid.
  virtual void renorm(Host&, const Matrix& table, const Entries&, const Bags&, const NormLimit&) const = 0;

  // out[o, j, c] = source[o, index[o, j, c], c], copying bytes of any dtype; zeros where the index is
  // skipped.
  virtual void gather(Host&, const Cube& source, const Picks&, void* out) const = 0;
  // Its transpose: out[o, r, c] = the sum over j of grad[o, j, c] where index[o, j, c] is r.
  virtual void scatter(Host&, const Cube& grad, const Picks&, void* out) const = 0;
  // The same bits for the distinct elements only, keyed by (o * rows + r) * inner + c. May synchronise.
  virtual void scatter_coalesced(Host&, const Cube& grad, const Picks&) const = 0;
  virtual void scatter_atomic(Host&, const Cube& grad, const Picks&, void* out) const = 0;
  // Adds scatter's sums, unrounded, into row o * rows + r and column c of `into`. Elements that no index
  // names keep their bits. On the CPU a bad index leaves all as it was, unless `into` is disposable.
  virtual void scatter_add(Host&, const Cube& terms, const Picks&, const Addend& into) const = 0;
  // Whether scatter_add takes `Addend::old` and `Addend::mean`. If not, its caller copies and divides.
  virtual bool fuses_row_adds() const { return false; }
  // Replaces each element of `into` that an index names with the chosen one of its terms. With
  // `include_self`, its old value is a term too. A term is read through `Senders`, and rounded after its
  // weight; only a maximum or minimum of whole rows may list any. The last term is copied as bytes, of any
  // dtype. No index is skipped and `alpha` is unused. A bad index is treated as in scatter_add.
  virtual void choose(Host&, const Cube& terms, const Picks&, const Senders&, Choice, bool include_self,
                      const Addend& into) const = 0;

  // out[r] = the sum of weight * values[sender] over the edges that r receives, in their order. `mean`
  // divides it by their number. Where `into` has data, the sums are added into it, as in scatter_add.
  // `values.col_stride` is 1.
  virtual void sum_edges(Host&, const Matrix& values, const Edges&, bool mean, void* out,
                         const Addend& into) const = 0;
  // out[e, h] = the dot product of head h of values[sender] and of grad[receiver], in the lane order. Both
  // have contiguous columns, and the senders have no weights.
  virtual void dot_edges(Host&, const Matrix& values, const Matrix& grad, const Edges&, void* out) const = 0;

  // Whether the indices strictly ascend, as a coalesced gradient's do. If so, they are valid. May
  // synchronise.
  virtual bool ascends(Host&, const Entries&) const = 0;
  // Applies grad[i] to the row of entry i. No row comes twice, and `grad.col_stride` is 1. On the CPU nothing
  // is written unless all indices are valid.
  virtual void update(Host&, const Matrix& grad, const Entries&, const Update&) const = 0;

  // Checks each index against its own table, and reorders the bags. Their offsets end with the entry count.
  virtual void interleave(Host&, const Entries&, const Bags&, const Tables&, const Interleaved&) const = 0;

 protected:
  ~Backend() = default;
};

}  // namespace embedlab

// Each kernel library exports one function of this type under the name `embedlab_<device>_backend`.
using embedlab_backend_getter = const embedlab::Backend* (*)();
#define EMBEDLAB_EXPORT extern "C" __attribute__((visibility("default")))
