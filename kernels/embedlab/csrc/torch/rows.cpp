// The primitives that move whole rows: checks their tensors, allocates the result and calls the Backend.
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/Exception.h>
#include <torch/library.h>

#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "torch/lookups.h"
#include "torch/primitives.h"

namespace embedlab::primitive {
namespace {

Call::Op op_of(int64_t flags) { return flags & kBags ? Call::Op::embedding_bag : Call::Op::embedding; }

// Stock's sparse layout: one entry for each lookup that is not padding, in lookup order.
std::pair<Tensor, Tensor> spread_uncoalesced(Call& call, Lookups& lookups, const Tensor& grad,
                                             const Matrix& upstream, int64_t flags) {
  Tensor keys = lookups.indices.view({-1}), kept;
  const bool padded = lookups.entries.padding >= 0;
  if (!padded && !(flags & (kBags | kFrequency)))
    return {keys.to(at::kLong), grad.reshape({upstream.rows, upstream.cols})};
  if (padded) {
    kept = keys.ne(lookups.entries.padding).nonzero().view({-1});
    keys = keys.index_select(0, kept);
  }
  if (flags & kFrequency) lookups.count_frequencies();
  Tensor values = call.empty({keys.numel(), upstream.cols}, grad.scalar_type());
  call->spread_terms(call, upstream, lookups.entries, lookups.bags,
                     padded ? kept.const_data_ptr<int64_t>() : nullptr, keys.numel(), values.data_ptr());
  return {keys.to(at::kLong), std::move(values)};
}

}  // namespace

Tensor pool(const Tensor& table, const OptionalTensor& weights, const Tensor& indices,
            const OptionalTensor& offsets, const OptionalTensor& clip, int64_t padding, int64_t flags) {
  if (table.is_complex() && flags & kFrequency) {
    const Tensor parts = at::view_as_real(table).flatten(1);
    const Tensor pooled = pool(parts, weights, indices, offsets, clip, padding, flags);
    return at::view_as_complex(pooled.unflatten(-1, {table.size(1), 2}));
  }
  Call call(table, op_of(flags));
  const Matrix source = table_of(table);
  if (flags & (kBags | kFrequency) || present(clip)) check_floating(table, "weight");
  Lookups lookups(call, indices, offsets, source.rows, flags & kReadPadding ? -1 : padding, flags);
  lookups.set_weights(weights, table.scalar_type());
  lookups.set_clip(clip, table.scalar_type());
  if (flags & kFrequency) lookups.count_frequencies();
  Tensor out = call.empty(lookups.output_shape(source.cols), table.scalar_type());
  if (flags & kBags) call->pool(call, source, lookups.entries, lookups.bags, out.data_ptr());
  else call->lookup(call, source, lookups.entries, out.data_ptr());
  return out;
}

std::tuple<Tensor, Tensor> pool_max(const Tensor& table, const Tensor& indices, const OptionalTensor& offsets,
                                    const OptionalTensor& clip, int64_t padding, int64_t flags) {
  Call call(table, Call::Op::embedding_bag);
  const Matrix source = table_of(table);
  check_floating(table, "weight");
  Lookups lookups(call, indices, offsets, source.rows, padding, flags | kBags);
  lookups.set_clip(clip, table.scalar_type());
  const bool wanted = flags & kArgmax;
  // On a GPU stock's dtype spares a launch. On a CPU only int32 is vectorised.
  const bool wide =
      source.rows > INT32_MAX || (flags & kStockBags && !table.is_cpu() && lookups.entries.indices.wide);
  Tensor out = call.empty({lookups.bags.count, source.cols}, table.scalar_type());
  Tensor argmax = call.empty({wanted ? lookups.bags.count : 0, source.cols}, wide ? at::kLong : at::kInt);
  call->pool_max(call, source, lookups.entries, lookups.bags, out.data_ptr(),
                 {wanted ? argmax.data_ptr() : nullptr, wide});
  return {std::move(out), std::move(argmax)};
}

Tensor spread(const Tensor& grad, const OptionalTensor& weights, const Tensor& indices,
              const OptionalTensor& offsets, c10::SymInt table_rows, int64_t padding, int64_t flags) {
  const int64_t rows = table_rows.expect_int();
  // A complex row is a real one of twice the width.
  const Tensor real = grad.is_complex() ? at::view_as_real(grad).flatten(-2) : grad;
  const auto restore = [&](const Tensor& sums) {
    return grad.is_complex() ? at::view_as_complex(sums.unflatten(1, {grad.size(-1), 2}).contiguous()) : sums;
  };
  Call call(grad, op_of(flags));
  Lookups lookups(call, indices, offsets, rows, padding, flags);
  const Matrix upstream = lookups.gradient(real);
  lookups.set_weights(weights, real.scalar_type());

  if (flags & kCoalesce) {
    call.expect_coalesced({upstream.cols}, real.scalar_type());
    call->spread_coalesced(call, upstream, lookups.entries, lookups.bags, flags & kFrequency);
    return sparse_coo(call.coalesced_keys.unsqueeze(0), restore(call.coalesced_values), {rows, grad.size(-1)},
                      true);
  }
  if (flags & kSparse) {
    const auto [keys, values] = spread_uncoalesced(call, lookups, real, upstream, flags);
    return sparse_coo(keys.unsqueeze(0), restore(values), {rows, grad.size(-1)}, false);
  }
  Tensor out = call.empty({rows, upstream.cols}, real.scalar_type());
  if (flags & kAtomic) {
    alert_atomic();
    if (flags & kFrequency) lookups.count_frequencies();
    call->spread_atomic(call, upstream, lookups.entries, lookups.bags, out.data_ptr());
  } else {
    call->spread(call, upstream, lookups.entries, lookups.bags, flags & kFrequency, out.data_ptr());
  }
  return restore(out);
}

Tensor dot(const Tensor& table, const Tensor& grad, const Tensor& indices, const OptionalTensor& offsets,
           const OptionalTensor& clip, int64_t padding, int64_t flags) {
  Call call(table, op_of(flags));
  const Matrix source = table_of(table);
  Lookups lookups(call, indices, offsets, source.rows, padding, flags);
  const Matrix upstream = lookups.gradient(grad);
  EMBEDLAB_REQUIRE(Error, upstream.cols == source.cols && upstream.dtype == source.dtype,
                   "grad must have weight's width and dtype");
  lookups.set_clip(clip, table.scalar_type());
  if (flags & kFrequency) lookups.count_frequencies();
  Tensor out = call.empty(indices.sizes(), table.scalar_type());
  call->dot(call, source, upstream, lookups.entries, lookups.bags, out.data_ptr());
  return out;
}

Tensor clip_factors(const Tensor& table, const Tensor& indices, double max_norm, double p, int64_t flags) {
  Call call(table, op_of(flags));
  const Matrix source = table_of(table);
  check_floating(table, "weight");
  const Lookups lookups(call, indices, std::nullopt, source.rows, -1, 0);
  Tensor out = call.empty(indices.sizes(), accumulation_dtype(table.scalar_type()));
  call->clip_factors(call, source, lookups.entries, {max_norm, p}, out.data_ptr());
  return out;
}

void renorm_(const Tensor& table, const Tensor& indices, const OptionalTensor& offsets, double max_norm,
             double p, int64_t flags) {
  Call call(table, op_of(flags));
  Matrix target = table_of(table);
  check_floating(table, "weight");
  TORCH_CHECK(
      at::has_internal_overlap(table) != at::MemOverlap::Yes,
      "max_norm rescales weight in place, but its elements share memory: clone it, or pass inplace=False");
  TORCH_CHECK(
      !table.is_inference() || c10::InferenceMode::is_enabled(),
      "max_norm rescales weight in place, but it is an inference tensor: clone it, or pass inplace=False");
  const Lookups lookups(call, indices, offsets, target.rows, -1, flags);
  target.data = table.mutable_data_ptr();  // gives a copy-on-write table its own memory
  call->renorm(call, target, lookups.entries, lookups.bags, {max_norm, p});
  table.unsafeGetTensorImpl()->bump_version();
}

namespace {

// Functionalization takes no custom op that mutates. A row that is named twice gets one value twice.
void renorm_by_assignment(const Tensor& table, const Tensor& indices, const OptionalTensor&, double max_norm,
                          double p, int64_t flags) {
  const Tensor factors = op::clip_factors(table, indices, max_norm, p, flags);
  table.index_put_({indices}, op::pool(table, {}, indices, {}, factors, -1, 0));
}

TORCH_LIBRARY_FRAGMENT(embedlab, library) {
  const std::string entries = "Tensor indices, Tensor? offsets, ", options = "int padding, int flags) -> ";
  define<pool>(library,
               "pool(Tensor table, Tensor? weights, " + entries + "Tensor? clip, " + options + "Tensor");
  define<pool_max>(library,
                   "pool_max(Tensor table, " + entries + "Tensor? clip, " + options + "(Tensor, Tensor)");
  define<spread>(library,
                 "spread(Tensor grad, Tensor? weights, " + entries + "SymInt rows, " + options + "Tensor");
  define<dot>(library, "dot(Tensor table, Tensor grad, " + entries + "Tensor? clip, " + options + "Tensor");
  define<clip_factors>(
      library, "clip_factors(Tensor table, Tensor indices, float max_norm, float p, int flags) -> Tensor");
  define<renorm_>(library,
                  "renorm_(Tensor(a!) table, " + entries + "float max_norm, float p, int flags) -> ()");
  library.impl("renorm_", torch::dispatch(c10::DispatchKey::Functionalize, renorm_by_assignment));
}

}  // namespace
}  // namespace embedlab::primitive
