// The primitives of a training step beyond its lookups: many tables as one, and an optimizer's update.
#include <c10/core/InferenceMode.h>
#include <c10/util/Exception.h>
#include <torch/library.h>

#include <optional>
#include <tuple>
#include <utility>

#include "torch/folded.h"
#include "torch/lookups.h"
#include "torch/primitives.h"

namespace embedlab::primitive {

// Gives the rows of the stacked table, their offsets and, if asked, each entry's former position.
std::tuple<Tensor, Tensor, Tensor> interleave(const Tensor& starts, const Tensor& indices,
                                              const Tensor& offsets, int64_t rows, int64_t flags) {
  Call call(starts, Call::Op::embedding_bag);
  const int64_t tables = starts.numel() - 1;
  TORCH_CHECK(tables > 0 && starts.scalar_type() == at::kLong && starts.is_contiguous(),
              "the tables' starts must be two or more contiguous int64");
  const Lookups lookups(call, indices, offsets, rows, -1, kBags | kLastOffset);
  const int64_t bags = lookups.bags.count, count = lookups.entries.count;
  TORCH_CHECK(bags % tables == 0, "offsets must hold tables x batch + 1 values");
  const bool wide = rows > INT32_MAX, with_sources = flags & kSources;
  Tensor stacked = call.empty({count}, wide ? at::kLong : at::kInt);
  Tensor reordered = call.empty({bags}, offsets.scalar_type());
  Tensor sources = call.empty({with_sources ? count : 0}, at::kLong);
  call->interleave(call, lookups.entries, lookups.bags,
                   {starts.const_data_ptr<int64_t>(), tables, bags / tables},
                   {{stacked.data_ptr(), wide},
                    {reordered.data_ptr(), lookups.bags.offsets.wide},
                    with_sources ? sources.data_ptr<int64_t>() : nullptr});
  return {std::move(stacked), std::move(reordered), std::move(sources)};
}

namespace {

bool ascends(const Tensor& keys, int64_t rows) {
  Call call(keys, Call::Op::embedding);
  const Lookups lookups(call, keys, std::nullopt, rows, -1, 0);
  return call->ascends(call, lookups.entries);
}

void* writable(const Call& call, const Tensor& array) {
  call.check_operand(array, "the optimizer's state");
  TORCH_CHECK(!array.is_inference() || c10::InferenceMode::is_enabled(),
              "an inference tensor cannot be updated in place: clone it");
  return array.mutable_data_ptr();  // gives a copy-on-write tensor its own memory
}

Rule rule_of(at::TensorList arrays, double momentum) {
  if (arrays.size() == 1) return Rule::sgd;
  if (arrays.size() == 3) return Rule::adam;
  if (arrays[1].dim() == 1) return Rule::row_wise;
  return momentum != 0 ? Rule::momentum : Rule::adagrad;
}

// `arrays` is the table, and then as much state as its rule has. `keys` must ascend. `Update` explains the
// other arguments.
void update_(at::TensorList arrays, const Tensor& keys, const Tensor& values, double step_size, double eps,
             double beta1, double beta2, bool maximize, double momentum, double dampening, bool nesterov,
             double penalty, double decay, bool every_row, double scale, const OptionalTensor& used) {
  TORCH_CHECK(!arrays.empty() && arrays.size() <= 3, "an update takes a table and at most two states");
  const Tensor& table = arrays[0];
  Call call(table, Call::Op::embedding);
  Lookups lookups(call, keys, std::nullopt, table_of(table).rows, -1, 0);
  const Matrix grad = lookups.gradient(values);
  const Rule rule = rule_of(arrays, momentum);
  TORCH_CHECK(rule != Rule::row_wise || !(every_row || penalty != 0 || decay != 0 || scale != 1),
              "a row-wise update has no weight decay or scale, and takes only the rows of its gradient");
  Update update{rule,     {},        step_size, eps,     beta1, beta2,    maximize,
                momentum, dampening, nesterov,  penalty, decay, every_row};
  update.scale = scale;
  for (size_t a = 0; a < arrays.size(); ++a) {
    const bool one_column = rule == Rule::row_wise && a == 1;
    void* const data = writable(call, arrays[a]);
    const Tensor array = one_column ? arrays[a].unsqueeze(1) : arrays[a];
    update.arrays[a] = table_of(array);
    update.arrays[a].data = data;
    TORCH_CHECK(array.size(0) == table.size(0) && (one_column || array.size(1) == grad.cols),
                "a table, its gradient and its optimizer's state must have one shape");
    TORCH_CHECK(
        array.scalar_type() == (a == 0 ? values.scalar_type() : accumulation_dtype(values.scalar_type())),
        "a table must have its gradient's dtype, and its optimizer's state float32, or float64 with it");
    TORCH_CHECK(update.arrays[a].col_stride == 1 && !may_overlap_itself(array),
                "an update needs contiguous columns, and rows that share no memory");
  }
  if (present(used)) {
    TORCH_CHECK(every_row && penalty == 0 && used->scalar_type() == at::kBool && used->dim() == 1 &&
                    used->is_contiguous() && used->size(0) == table.size(0),
                "`used` needs every_row and no penalty, and must hold one contiguous bool for each row");
    update.used = static_cast<bool*>(writable(call, *used));
  }
  call->update(call, grad, lookups.entries, update);
  for (const Tensor& array : arrays) array.unsafeGetTensorImpl()->bump_version();
  if (present(used)) used->unsafeGetTensorImpl()->bump_version();
}

TORCH_LIBRARY_FRAGMENT(embedlab, library) {
  define<interleave>(library,
                     "interleave(Tensor starts, Tensor indices, Tensor offsets, int rows, int flags) "
                     "-> (Tensor, Tensor, Tensor)");
  define<ascends>(library, "ascends(Tensor keys, int rows) -> bool");
  define<update_>(
      library,
      "update_(Tensor(a!)[] arrays, Tensor keys, Tensor values, float step_size, float eps, float beta1, "
      "float beta2, bool maximize, *, float momentum=0, float dampening=0, bool nesterov=False, "
      "float penalty=0, float decay=0, bool every_row=False, float scale=1, Tensor(b!)? used=None) -> ()");
}

}  // namespace
}  // namespace embedlab::primitive
