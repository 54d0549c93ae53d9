// The Autograd-key kernel of each primitive: run it, record its backward, and give the result its tangent.
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/SymIntArrayRef.h>
#include <c10/util/Exception.h>
#include <c10/util/accumulate.h>
#include <torch/library.h>

#include <optional>
#include <tuple>

#include "torch/node.h"

namespace embedlab {
namespace {

template <class Body>
auto below_autograd(Body&& body) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  return body();
}

Tensor or_undefined(const OptionalTensor& tensor) { return tensor.value_or(Tensor()); }
Tensor tangent_of(const Tensor& tensor) { return tensor.defined() ? tensor._fw_grad(/*level=*/0) : Tensor(); }
Tensor primal_of(const Tensor& tensor) {
  return tensor.defined() ? tensor._fw_primal(/*level=*/0) : Tensor();
}

// The product rule for `apply(first, second, clip)`, which is linear in each of the two. A tangent of the
// first is never clipped: derivatives pass through max_norm unchanged.
template <class Apply>
void set_tangent(const Tensor& out, const Slots& inputs, Apply&& apply) {
  const Tensor first = tangent_of(inputs[kFirst]), second = tangent_of(inputs[kSecond]);
  Tensor tangent;
  if (first.defined()) tangent = apply(first, primal_of(inputs[kSecond]), Tensor());
  if (second.defined()) {
    const Tensor term = apply(primal_of(inputs[kFirst]), second, inputs[kClip]);
    tangent = tangent.defined() ? tangent.add(term) : term;
  }
  if (tangent.defined()) out._set_fw_grad(tangent, /*level=*/0, /*is_inplace_op=*/false);
}

template <class Apply>
Tensor differentiable(Primitive primitive, const Slots& inputs, int64_t padding_or_dim, int64_t flags,
                      Apply&& apply) {
  Tensor out = below_autograd([&] { return apply(inputs[kFirst], inputs[kSecond], inputs[kClip]); });
  record(out, primitive, inputs, padding_or_dim, flags);
  set_tangent(out, inputs, apply);
  return out;
}

// torch has no sparse tangents, so a sparse gradient that must carry one comes out dense.
int64_t dense_if_dual(int64_t flags, const Tensor& first, const Tensor& second = {}) {
  const bool dual = flags & kSparse && (tangent_of(first).defined() || tangent_of(second).defined());
  return dual ? flags & ~(kSparse | kCoalesce) : flags;
}

Tensor pool(const Tensor& table, const OptionalTensor& weights, const Tensor& indices,
            const OptionalTensor& offsets, const OptionalTensor& clip, int64_t padding, int64_t flags) {
  const Slots inputs{table, or_undefined(weights), indices, or_undefined(offsets), or_undefined(clip)};
  return differentiable(Primitive::pool, inputs, padding, flags,
                        [&](const Tensor& a, const Tensor& b, const Tensor& c) {
                          return op::pool(a, optional(b), indices, offsets, optional(c), padding, flags);
                        });
}

Tensor spread(const Tensor& grad, const OptionalTensor& weights, const Tensor& indices,
              const OptionalTensor& offsets, c10::SymInt rows, int64_t padding, int64_t flags) {
  const Slots inputs{grad, or_undefined(weights), indices, or_undefined(offsets)};
  flags = dense_if_dual(flags, grad, inputs[kSecond]);
  return differentiable(Primitive::spread, inputs, padding, flags,
                        [&](const Tensor& a, const Tensor& b, const Tensor&) {
                          return op::spread(a, optional(b), indices, offsets, rows, padding, flags);
                        });
}

Tensor dot(const Tensor& table, const Tensor& grad, const Tensor& indices, const OptionalTensor& offsets,
           const OptionalTensor& clip, int64_t padding, int64_t flags) {
  const Slots inputs{table, grad, indices, or_undefined(offsets), or_undefined(clip)};
  return differentiable(Primitive::dot, inputs, padding, flags,
                        [&](const Tensor& a, const Tensor& b, const Tensor& c) {
                          return op::dot(a, b, indices, offsets, optional(c), padding, flags);
                        });
}

Tensor gather(const Tensor& source, int64_t dim, const Tensor& index, int64_t flags) {
  return differentiable(
      Primitive::gather, {source, Tensor(), index}, dim, flags,
      [&](const Tensor& a, const Tensor&, const Tensor&) { return op::gather(a, dim, index, flags); });
}

Tensor scatter(const Tensor& grad, int64_t dim, const Tensor& index, c10::SymIntArrayRef size,
               int64_t flags) {
  flags = dense_if_dual(flags, grad);
  return differentiable(
      Primitive::scatter, {grad, Tensor(), index}, dim, flags,
      [&](const Tensor& a, const Tensor&, const Tensor&) { return op::scatter(a, dim, index, size, flags); });
}

Tensor add_at(const Tensor& base, const Tensor& terms, int64_t dim, const Tensor& index, double alpha,
              int64_t flags) {
  Tensor out = below_autograd([&] { return op::add_at(base, terms, dim, index, alpha, flags); });
  record(out, Primitive::add_at, {base, terms, index}, dim, flags, alpha);
  const Tensor first = tangent_of(base), second = tangent_of(terms);
  if (!first.defined() && !second.defined()) return out;
  const Tensor start = first.defined() ? first : out.new_zeros_symint(out.sym_sizes());
  out._set_fw_grad(second.defined() ? op::add_at(start, second, dim, index, alpha, flags) : start.clone(),
                   /*level=*/0, /*is_inplace_op=*/false);
  return out;
}

// Once the winners are known, a max bag is a gather of them, and differentiates as one.
std::tuple<Tensor, Tensor> pool_max(const Tensor& table, const Tensor& indices, const OptionalTensor& offsets,
                                    const OptionalTensor& clip, int64_t padding, int64_t flags) {
  const bool needs_argmax = needs_history(table) || tangent_of(table).defined();
  Tensor out, argmax;
  std::tie(out, argmax) = below_autograd([&] {
    return op::pool_max(table, indices, offsets, clip, padding, needs_argmax ? flags | kArgmax : flags);
  });
  if (!needs_argmax) return {out, argmax};
  const int64_t as_gather = (flags & (kAtomic | kAccumulate)) | kSkipEmpty;
  const Slots inputs{table, Tensor(), argmax};
  record(out, Primitive::gather, inputs, 0, as_gather);
  set_tangent(out, inputs, [&](const Tensor& a, const Tensor&, const Tensor&) {
    return op::gather(a, 0, argmax, as_gather);
  });
  return {out, flags & kArgmax ? argmax : argmax.new_empty_symint({0, argmax.sym_size(1)})};
}

Slots edge_slots(const Tensor& first, const Tensor& second, const OptionalTensor& senders,
                 const Tensor& receivers, const OptionalTensor& sent, const OptionalTensor& received,
                 const OptionalTensor& scales) {
  TORCH_CHECK(present(senders) || !needs_history(first, second), "a derivative needs the senders listed");
  return {first,
          second,
          or_undefined(senders),
          receivers,
          or_undefined(scales),
          or_undefined(sent),
          or_undefined(received)};
}

Tensor sum_edges(const Tensor& values, const OptionalTensor& weights, const OptionalTensor& senders,
                 const Tensor& receivers, const OptionalTensor& sent, const OptionalTensor& received,
                 const OptionalTensor& scales, c10::SymInt rows, int64_t flags) {
  const Slots inputs = edge_slots(values, or_undefined(weights), senders, receivers, sent, received, scales);
  return differentiable(
      Primitive::sum_edges, inputs, 0, flags, [&](const Tensor& a, const Tensor& b, const Tensor&) {
        return op::sum_edges(a, optional(b), senders, receivers, sent, received, scales, rows, flags);
      });
}

Tensor dot_edges(const Tensor& values, const Tensor& grad, const OptionalTensor& senders,
                 const Tensor& receivers, const OptionalTensor& sent, const OptionalTensor& received,
                 const OptionalTensor& scales, c10::SymInt heads, int64_t flags) {
  const Slots inputs = edge_slots(values, grad, senders, receivers, sent, received, scales);
  return differentiable(
      Primitive::dot_edges, inputs, 0, flags, [&](const Tensor& a, const Tensor& b, const Tensor&) {
        return op::dot_edges(a, b, senders, receivers, sent, received, scales, heads, flags);
      });
}

Tensor max_edges(const Tensor& values, const OptionalTensor& weights, const OptionalTensor& senders,
                 const Tensor& receivers, c10::SymInt rows, int64_t flags) {
  Tensor out =
      below_autograd([&] { return op::max_edges(values, weights, senders, receivers, rows, flags); });
  const Tensor factors = or_undefined(weights);
  if (!needs_history(values, factors) && !tangent_of(values).defined() && !tangent_of(factors).defined())
    return out;
  const Slots inputs = edge_slots(values, factors, senders, receivers, values.detach(), out.detach(),
                                  factors.defined() ? factors.detach() : factors);
  record(out, Primitive::sum_edges, inputs, 0, kMean);
  set_tangent(out, inputs, [&](const Tensor& a, const Tensor& b, const Tensor&) {
    const SavedEdges edges{inputs, kMean};
    return edges.per_term(edges.sum(a, b, rows));
  });
  return out;
}

TORCH_LIBRARY_IMPL(embedlab, Autograd, library) {
  library.impl("pool", pool);
  library.impl("pool_max", pool_max);
  library.impl("spread", spread);
  library.impl("dot", dot);
  library.impl("gather", gather);
  library.impl("scatter", scatter);
  library.impl("add_at", add_at);
  library.impl("sum_edges", sum_edges);
  library.impl("dot_edges", dot_edges);
  library.impl("max_edges", max_edges);
  for (const char* name :
       {"add_at_", "reduce_edges_", "clip_factors", "renorm_", "ascends", "update_", "interleave"})
    library.impl(name, torch::CppFunction::makeFallthrough());
}

}  // namespace

Tensor densified(const Tensor& grad) {
  if (!grad.is_sparse()) return grad;
  Tensor out = below_autograd([&] {
    const Tensor coordinates = grad._indices(), values = grad._values();
    Tensor keys = coordinates.new_zeros({coordinates.size(1)});
    int64_t rows = 1;
    for (int64_t axis = 0; axis < grad.sparse_dim(); ++axis) {
      keys = coordinates[axis].add(keys, grad.size(axis));
      rows *= grad.size(axis);
    }
    const Tensor terms = values.reshape({values.size(0), c10::multiply_integers(values.sizes().slice(1))});
    return op::spread(terms, std::nullopt, keys, std::nullopt, rows, -1, 0).view(grad.sizes());
  });
  record(out, Primitive::densify, {grad}, 0, 0);
  return out;
}

}  // namespace embedlab
