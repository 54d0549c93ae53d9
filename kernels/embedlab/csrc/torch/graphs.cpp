// The primitives that move rows along a graph's edges: checks their tensors, allocates the result and calls
// the Backend.
#include <ATen/core/DimVector.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/util/Exception.h>
#include <c10/util/SmallVector.h>
#include <c10/util/accumulate.h>
#include <torch/library.h>

#include <string>
#include <vector>

#include "torch/folded.h"
#include "torch/lookups.h"
#include "torch/primitives.h"

namespace embedlab::primitive {
namespace {

int64_t width_of(const Tensor& rows) { return c10::multiply_integers(rows.sizes().slice(1)); }

// The operands of one call, with the tensors behind them kept alive.
class EdgeCall {
 public:
  Call call;
  Matrix values;
  Edges edges{};

  EdgeCall(const Tensor& given, const OptionalTensor& senders, const Tensor& receivers, int64_t rows,
           int64_t flags)
      : call(given, Call::Op::edges), dtype_(given.scalar_type()), shape_(given.sizes()) {
    check_floating(given, "x");
    TORCH_CHECK(given.dim() > 0, "x has no dimensions");
    const int64_t count = receivers.numel();
    values = matrix(given, "x", {present(senders) ? given.size(0) : count, width_of(given)});
    shape_[0] = rows;
    edges.receivers = {integers(receivers, "receivers", count), count, rows, -1};
    edges.senders.bound = values.rows;
    if (present(senders)) edges.senders.rows = integers(*senders, "senders", count);
    if (flags & kFused) ++fused_calls;
  }

  void set_heads(int64_t heads) {
    TORCH_CHECK(heads > 0 && values.cols % heads == 0, values.cols, " columns do not make ", heads, " heads");
    edges.senders.heads = heads;
  }

  void set_weights(const OptionalTensor& weights, const OptionalTensor& scales = {}) {
    if (present(weights) || present(scales)) set_heads((present(weights) ? weights : scales)->size(-1));
    edges.senders.weights = per_head(weights, "weights");
  }

  void set_ties(const OptionalTensor& sent, const OptionalTensor& received, const OptionalTensor& scales,
                int64_t flags) {
    if (!present(sent)) return;
    TORCH_CHECK(present(received), "ties need the rows of the receivers too");
    edges.ties = {matrix(*sent, "sent", {values.rows, values.cols}), of_receivers(*received, "received"),
                  per_head(scales, "scales"), bool(flags & kScalesReceived)};
  }

  Matrix of_receivers(const Tensor& tensor, const char* name) {
    return matrix(tensor, name, {edges.receivers.rows, values.cols});
  }

  Tensor empty_result() const { return call.empty(shape_, dtype_); }

  // Into contiguous values.
  void keep_extremes(const Tensor& into, int64_t flags) {
    const Entries& targets = edges.receivers;
    // With nothing to write a sum has the same result, and still checks the indices.
    if (into.numel() == 0) return call->sum_edges(call, values, edges, false, into.mutable_data_ptr(), {});
    call->choose(call, {values.data, values.dtype, values.element_size, 0, values.row_stride, 1},
                 {targets.indices, 1, targets.count, values.cols, 0, 1, 0, targets.rows, false},
                 edges.senders, flags & kLeast ? Choice::least : Choice::greatest, flags & kIncludeSelf,
                 {into.mutable_data_ptr(), values.cols, 1});
  }

 private:
  void check(const Tensor& tensor, const char* name, at::ScalarType dtype, at::IntArrayRef shape) const {
    call.check_operand(tensor, name);
    TORCH_CHECK(tensor.scalar_type() == dtype && tensor.sizes() == shape, name, " must have dtype ", dtype,
                " and shape ", shape, ", but has ", tensor.scalar_type(), " and ", tensor.sizes());
  }

  Matrix matrix(const Tensor& tensor, const char* name, at::IntArrayRef shape) {
    check_storage(tensor, name);
    const Tensor rows = tensor.dim() == 2 ? tensor : tensor.reshape({tensor.size(0), width_of(tensor)});
    check(rows, name, dtype_, shape);
    return matrix_of(kept_.emplace_back(with_contiguous_columns(rows)));
  }

  Indices integers(const Tensor& tensor, const char* name, int64_t count) {
    check_index_dtype(tensor, name);
    check(tensor, name, tensor.scalar_type(), {count});
    return {kept_.emplace_back(tensor.contiguous()).const_data_ptr(), tensor.scalar_type() == at::kLong};
  }

  const void* per_head(const OptionalTensor& tensor, const char* name) {
    if (!present(tensor)) return nullptr;
    check(*tensor, name, dtype_, {edges.receivers.count, edges.senders.heads});
    return kept_.emplace_back(tensor->contiguous()).const_data_ptr();
  }

  at::ScalarType dtype_;
  at::DimVector shape_;  // of the result
  c10::SmallVector<Tensor, 8> kept_;
};

}  // namespace

Tensor sum_edges(const Tensor& values, const OptionalTensor& weights, const OptionalTensor& senders,
                 const Tensor& receivers, const OptionalTensor& sent, const OptionalTensor& received,
                 const OptionalTensor& scales, c10::SymInt rows, int64_t flags) {
  EdgeCall job(values, senders, receivers, rows.expect_int(), flags);
  job.set_weights(weights, scales);
  job.set_ties(sent, received, scales, flags);
  Tensor out = job.empty_result();
  job.call->sum_edges(job.call, job.values, job.edges, flags & kMean, out.data_ptr(), {});
  return out;
}

Tensor dot_edges(const Tensor& values, const Tensor& grad, const OptionalTensor& senders,
                 const Tensor& receivers, const OptionalTensor& sent, const OptionalTensor& received,
                 const OptionalTensor& scales, c10::SymInt heads, int64_t flags) {
  EdgeCall job(values, senders, receivers, grad.size(0), flags);
  job.set_heads(heads.expect_int());
  job.set_ties(sent, received, scales, flags);
  Tensor out = job.call.empty({receivers.numel(), heads.expect_int()}, values.scalar_type());
  job.call->dot_edges(job.call, job.values, job.of_receivers(grad, "grad"), job.edges, out.data_ptr());
  return out;
}

Tensor max_edges(const Tensor& values, const OptionalTensor& weights, const OptionalTensor& senders,
                 const Tensor& receivers, c10::SymInt rows, int64_t flags) {
  EdgeCall job(values, senders, receivers, rows.expect_int(), flags);
  job.set_weights(weights);
  Tensor out = job.empty_result().zero_();
  job.keep_extremes(out, flags);
  return out;
}

namespace {

// A sum, maximum or minimum into existing values, for compiled graphs.
void reduce_edges_(const Tensor& base, const Tensor& values, const OptionalTensor& weights,
                   const OptionalTensor& senders, const Tensor& receivers, const OptionalTensor& sent,
                   const OptionalTensor& received, const OptionalTensor& scales, int64_t flags) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  EdgeCall job(values, senders, receivers, base.size(0), flags);
  job.set_weights(weights, scales);
  job.set_ties(sent, received, scales, flags);
  const auto is_shared = [&](const OptionalTensor& input) {
    return present(input) && may_overlap(base, *input);
  };
  const bool in_place = base.is_contiguous() && !is_shared(values) && !is_shared(weights) &&
                        !is_shared(sent) && !is_shared(received) && !is_shared(scales);
  const Tensor result = in_place ? base : base.clone(at::MemoryFormat::Contiguous);
  job.of_receivers(result, "base");
  if (flags & (kGreatest | kLeast)) {
    job.keep_extremes(result, flags);
  } else {
    const Addend into{result.mutable_data_ptr(), job.values.cols, 1};
    job.call->sum_edges(job.call, job.values, job.edges, false, nullptr, into);
  }
  if (!in_place) base.copy_(result);
}

TORCH_LIBRARY_FRAGMENT(embedlab, library) {
  const std::string edges = "Tensor? senders, Tensor receivers, ",
                    terms = "Tensor values, Tensor? weights, " + edges,
                    ties = "Tensor? sent, Tensor? received, Tensor? scales, ";
  // They take any strides, so Inductor need not copy an operand to keep eager's.
  const std::initializer_list<c10::DispatchKey> keys{c10::DispatchKey::CPU, c10::DispatchKey::CUDA};
  const std::vector tags{at::Tag::flexible_layout};
  define<sum_edges>(library, "sum_edges(" + terms + ties + "SymInt rows, int flags) -> Tensor", keys, tags);
  define<max_edges>(library, "max_edges(" + terms + "SymInt rows, int flags) -> Tensor", keys, tags);
  define<dot_edges>(
      library, "dot_edges(Tensor values, Tensor grad, " + edges + ties + "SymInt heads, int flags) -> Tensor",
      keys, tags);
  define<reduce_edges_>(library, "reduce_edges_(Tensor(a!) base, " + terms + ties + "int flags) -> ()", keys,
                        tags);
}

}  // namespace
}  // namespace embedlab::primitive
