// Seeded calls of the Backend's methods for a training step.
#pragma once

#include "common/updates.h"
#include "problems.h"

namespace driver {

inline std::vector<Named> update_calls(Inputs& in, bool bad_index = false) {
  const Dtype dtype = Dtype(in.below(4));
  const Dtype wide = dtype == Dtype::float64 ? dtype : Dtype::float32;
  const int64_t rows = in.one_of({1, 7, 300, in.one_in(8) ? 2500 : 40}),
                cols = in.one_of({0, 1, 3, 4, 8, 12, 16, 33, 136});
  std::vector<int64_t> keys;
  for (int64_t row = 0, one_in = in.one_of({1, 2, 40}); row < rows; ++row) {
    if (in.one_in(one_in)) keys.push_back(row);
  }
  if (bad_index) keys.push_back(in.one_of({rows, int64_t(1) << 32, INT64_MAX}));
  const int64_t count = keys.size();
  const Entries entries{in.indices(keys), count, rows, -1};
  if (count > 1 && !bad_index && in.one_in(2)) {
    const int64_t at = 1 + in.below(count - 1);
    keys[at] = in.one_of({0, keys[at - 1]});
  }
  const Entries unsorted{in.indices(keys), count, rows, -1};

  const Values kind = in.one_in(4) ? Values::special : Values::spread;
  const bool contiguous = in.one_in(2);
  const auto matrix = [&](int64_t height, Dtype dtype) {
    const int size = in.size_of(dtype);
    const int64_t stride = cols + (contiguous ? 0 : in.one_of({0, 0, 0, 1, 4, 8}));
    return Matrix{
        in.elements(dtype, size, height * stride, kind, in.one_in(6)), dtype, size, height, cols, stride, 1};
  };
  const Matrix grad = matrix(count, dtype);
  Update update{
      Rule(in.below(5)), {matrix(rows, dtype), matrix(rows, wide), matrix(rows, wide)}, 0.3, 1e-3, 0.9, 0.99,
      in.one_in(4)};
  std::vector<char> used;
  if (update.rule == Rule::row_wise) {
    update.arrays[1] = {
        in.elements(wide, in.size_of(wide), rows, kind), wide, in.size_of(wide), rows, 1, 1, 1};
  } else {
    update.momentum = 0.8;
    update.dampening = 0.25;
    update.nesterov = in.one_in(2);
    update.penalty = in.one_in(3) ? 0.1 : 0;
    update.decay = in.one_in(2) ? 0.01 : 0;
    update.scale = in.one_of({1, 1, 3});
    update.every_row = in.one_in(2);
    used.resize(update.every_row && arrays_of(update.rule) > 1 && !in.one_in(3) ? rows : 0);
    const int one_in = in.one_of({1, 2, 15});
    for (char& flag : used) flag = in.one_in(one_in);
    if (!used.empty()) update.penalty = 0;
    for (size_t row = 0; row < used.size(); ++row) {
      for (const Matrix& state : std::span(update.arrays).subspan(1)) {
        char* const data = static_cast<char*>(state.data) + row * state.row_stride * state.element_size;
        if (!used[row]) memset(data, 0, cols * state.element_size);
      }
    }
  }
  if (update.rule != Rule::sgd && update.rule != Rule::momentum) {  // squares are not negative
    const Matrix& squares = update.arrays[arrays_of(update.rule) - 1];
    with_dtype(wide, [&]<class T>(T) {
      for (T& x : std::span(static_cast<T*>(squares.data), rows * squares.row_stride))
        x = narrow<T>(std::abs(widen(x)));
    });
  }
  return {
      {"ascends",
       [=](auto& b, Call& c) { *static_cast<bool*>(c.output(Dtype::bytes, 1)) = b.ascends(c, unsorted); }},
      {"update",
       [=](auto& b, Call& c) {
         Update copy = update;
         for (Matrix& array : copy.arrays) {
           const int64_t bytes = rows * array.row_stride * array.element_size,
                         shift = uintptr_t(array.data) % 64;
           char* const fresh = static_cast<char*>(c.output(array.dtype, shift + bytes));
           array.data = memcpy(fresh + shift, array.data, bytes);
         }
         if (!used.empty())
           copy.used = static_cast<bool*>(memcpy(c.output(Dtype::bytes, rows), used.data(), rows));
         b.update(c, grad, entries, copy);
       }},
  };
}

enum class Fault { none, index, offset };

inline Named interleave_call(Inputs& in, Fault fault = Fault::none, int64_t fixed_tables = 0) {
  const bool may_be_empty = fault == Fault::none && !fixed_tables;
  const int64_t count = fixed_tables ? fixed_tables : in.one_of({1, 2, 5, 26}),
                batch = in.one_of({may_be_empty ? 0 : 1, 1, 3, 40, count < 5 ? 300 : 2});
  auto* const starts = static_cast<int64_t*>(in.allocate((count + 1) * 8));
  std::vector<int64_t> ids, offsets{0};
  starts[0] = 0;
  for (int64_t t = 0, spoiled = in.below(count); t < count; ++t) {
    const int64_t rows = in.one_of({1, 9, 5000, in.one_in(8) ? int64_t(1) << 33 : 2});
    starts[t + 1] = starts[t] + rows;
    for (int64_t b = 0; b < batch; ++b) {
      const int64_t size = b == 0 && !may_be_empty ? 1 : in.one_of({0, 0, 1, 1, 4, in.one_in(9) ? 70 : 2});
      for (int64_t k = 0; k < size; ++k) ids.push_back(in.below(rows));
      if (fault == Fault::index && t == spoiled && b == 0)
        ids.back() = in.one_of({rows, rows, -1, INT64_MIN});
      offsets.push_back(ids.size());
    }
  }
  const int64_t entries = ids.size(), at = in.below(offsets.size());
  if (fault == Fault::offset && in.one_in(4)) ids.push_back(0);  // which no bag holds
  else if (fault == Fault::offset)
    offsets[at] = in.one_of({at ? offsets[at - 1] - 1 : 1, entries + 1, -5, INT64_MAX, INT64_MIN});

  const Entries lookups{in.indices(ids), int64_t(ids.size()), starts[count], -1};
  const Bags bags{in.indices(offsets), int64_t(offsets.size()), count * batch, 0, false};
  const bool wide = starts[count] > INT32_MAX, with_sources = in.one_in(2);
  return {"interleave", [=](auto& b, Call& c) {
            const auto array = [&](int64_t length, bool wide) {
              return MutableIndices{c.output(Dtype::bytes, length * (wide ? 8 : 4)), wide};
            };
            b.interleave(c, lookups, bags, {starts, count, batch},
                         {array(lookups.count, wide), array(bags.count, bags.offsets.wide),
                          with_sources ? static_cast<int64_t*>(array(lookups.count, true).data) : nullptr});
          }};
}

}  // namespace driver
