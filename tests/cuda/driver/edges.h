// Seeded calls of the Backend's methods for a graph's edges.
#pragma once

#include "problems.h"

namespace driver {

struct EdgeShape {
  int64_t senders, rows, count, heads, width;
  int64_t hot = 0;
  bool bad_sender = false, bad_receiver = false;
};

inline EdgeShape draw_edges(Inputs& in) {
  return {in.one_of({1, 7, 300}),
          in.one_of({1, 5, 300}),
          in.one_of({0, 1, 9, 64, 65, 300}),
          in.one_of({1, 1, 2, 3}),
          in.one_of({0, 1, 3, 4, 8, 20, 40}),
          in.one_of({0, 50, 100})};
}

inline std::vector<Named> edge_calls(Inputs& in, const EdgeShape& shape) {
  const Dtype dtype = Dtype(in.below(4));
  const int size = in.size_of(dtype);
  const int64_t cols = shape.heads * shape.width, count = shape.count, rows = shape.rows;
  const bool listed = shape.bad_sender || !in.one_in(5);
  const int64_t bound = listed ? shape.senders : count;
  const auto matrix = [&](int64_t height, Values kind) {
    const int64_t stride = cols + in.one_of({0, 0, 0, 1, 8});
    const int64_t span = height ? (height - 1) * stride + cols : 0;
    return Matrix{in.elements(dtype, size, span, kind, in.one_in(6)), dtype, size, height, cols, stride, 1};
  };
  const auto ends = [&](int64_t nodes, int64_t hot, bool bad) {
    std::vector<int64_t> values = in.draws(count, nodes, hot);
    if (bad) values[in.below(count)] = in.one_of({-1, nodes, int64_t(1) << 32, INT64_MIN});
    return in.indices(values);
  };
  const auto per_head = [&](Values kind) -> const void* {
    return in.one_in(3) ? nullptr : in.elements(dtype, size, count * shape.heads, kind);
  };

  const Values kind = in.one_in(4) ? Values::special : Values::spread;
  const Matrix values = matrix(bound, kind), grad = matrix(rows, kind);
  Edges edges{{listed ? ends(bound, 0, shape.bad_sender) : Indices{}, bound, per_head(kind), shape.heads}};
  edges.receivers = {ends(rows, shape.hot, shape.bad_receiver), count, rows, -1};
  if (in.one_in(2))  // these values are often equal
    edges.ties = {matrix(bound, Values::special), matrix(rows, Values::special), per_head(Values::special),
                  in.one_in(2)};
  Edges unweighted = edges;
  unweighted.senders.weights = nullptr;

  const Matrix old = matrix(rows, Values::special);
  const auto existing = [=](Call& c) {
    const int64_t bytes = ((rows - 1) * old.row_stride + cols) * size, shift = uintptr_t(old.data) % 64;
    char* const fresh = static_cast<char*>(c.output(dtype, shift + bytes));
    return Addend{memcpy(fresh + shift, old.data, bytes), old.row_stride, 1};
  };
  const bool mean = in.one_in(3), include_self = in.one_in(2);
  const Choice choice = in.one_in(2) ? Choice::greatest : Choice::least;
  const Cube cube{values.data, dtype, size, 0, values.row_stride, 1};
  const Picks picks{edges.receivers.indices, 1, count, cols, 0, 1, 0, rows, false};
  std::vector<Named> calls{
      {"sum_edges",
       [=](auto& b, Call& c) {
         b.sum_edges(c, values, edges, mean, c.output(dtype, rows * cols * size), {});
       }},
      {"sum_edges into",
       [=](auto& b, Call& c) { b.sum_edges(c, values, edges, false, nullptr, existing(c)); }},
      {"dot_edges",
       [=](auto& b, Call& c) {
         b.dot_edges(c, values, grad, unweighted, c.output(dtype, count * shape.heads * size));
       }},
  };
  if (cols > 0)
    calls.push_back({"choose", [=](auto& b, Call& c) {
                       b.choose(c, cube, picks, edges.senders, choice, include_self, existing(c));
                     }});
  return calls;
}

}  // namespace driver
