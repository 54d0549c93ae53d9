// Sums along a graph's edges, and their weights' gradients.
//
// A plain or weighted sum is an embedding's backward that is told each term's row. With several heads, or
// with ties, a term's factor depends on its column. Then the sorted edges are summed as bags, one for each
// receiver.
#pragma once

#include "cuda/lanes.cuh"
#include "cuda/spread.cuh"

namespace embedlab::gpu {

// One vector of an edge's row of `values`, times 0 in the columns where it does not tie. `place` is that of
// its weight. Both indices have been checked.
template <class T, int N>
EMBEDLAB_DEVICE void load_edge(const Matrix& values, const Ties& ties, int64_t sender, int64_t receiver,
                               int64_t place, int64_t vector, Acc<T> (&terms)[N]) {
  const auto load = [&](const Matrix& matrix, int64_t row) {
    return Vector<T, N>::load(column_start<T, N>(matrix, vector) + row * matrix.row_stride);
  };
  const Vector<T, N> x = load(values, sender);
#pragma unroll
  for (int k = 0; k < N; ++k) terms[k] = x[k];
  if (!ties.sent.data) return;
  const Vector<T, N> a = load(ties.sent, sender), b = load(ties.received, receiver);
  const Acc<T> a_scale = ties.scale<T>(place, false), b_scale = ties.scale<T>(place, true);
#pragma unroll
  for (int k = 0; k < N; ++k) terms[k] *= Acc<T>(clipped<T>(a[k], a_scale) == clipped<T>(b[k], b_scale));
}

// The widest access that stays within a head.
inline int head_vector_bytes(Matrix values, const Edges& edges) {
  values.cols /= edges.senders.heads;
  if (!edges.ties.sent.data) return vector_bytes(values);
  return std::min({vector_bytes(values), vector_bytes(edges.ties.sent), vector_bytes(edges.ties.received)});
}

EMBEDLAB_KERNEL void list_senders_kernel(Entries senders, uint32_t* rows) {
  if (thread_number() < senders.count)
    rows[thread_number()] = uint32_t(checked_row(senders, thread_number()));
}

EMBEDLAB_KERNEL void find_runs_kernel(Sorted<uint32_t> sorted, int64_t rows, int32_t* starts) {
  if (thread_number() < rows)
    starts[thread_number()] = first_at_least(sorted.keys.current, 0, sorted.count, uint32_t(thread_number()));
}

template <class T, int N>
EMBEDLAB_KERNEL void sum_edges_kernel(Matrix values, Edges edges, const uint32_t* order, BagWork work,
                                      Cells cells, Partials<Acc<T>> partials, Totals totals) {
  if (thread_number() >= cells.count) return;
  partials.tickets.clear(cells.count);
  const auto [worker, vector] = cells[thread_number()];
  BagChunk chunk;
  if (!work.find(worker, vector == 0, chunk)) return;

  const int64_t heads = edges.senders.heads, head = vector * N / (values.cols / heads);
  Acc<T> sums[N] = {};
#pragma unroll 2
  for (uint32_t s = chunk.begin; s < chunk.end; ++s) {
    const int64_t e = __ldg(order + s);
    Acc<T> terms[N];
    load_edge<T, N>(values, edges.ties, edges.senders[e], chunk.bag, e * heads + head, vector, terms);
    const Acc<T> weight = edges.senders.weight<T>(e, head);
#pragma unroll
    for (int k = 0; k < N; ++k) sums[k] = fused(weight, terms[k], sums[k]);
  }
  const uint32_t count = chunk.end - chunk.begin;
  if (!chunk.whole) return store_array(partials.row(chunk.slot) + vector * N, sums);
  if (totals.averaged && count > 0) divide_all(sums, Acc<T>(count));
  if (totals.data) return Vector<T, N>::rounded(sums).store(totals.row<T>(chunk.bag) + vector * N);
  if (count == 0) return;
  T* const to = totals.sink.at<T>(chunk.bag) + vector * N;
  totals.sink.add(to, totals.sink.load<T, N>(to), sums);
}

inline void sum_edges_as_bags(Host& host, const Matrix& values, const Edges& edges, const Targets& targets,
                              const Totals& totals) {
  const int64_t rows = checked_count(targets.count, "receivers");
  validate(edges.listed_senders(), Bags{});
  ZeroFill none;
  const Sorted<uint32_t> sorted = sort_entries<uint32_t>(host, targets, none);
  int32_t* const starts = host.scratch_array<int32_t>(rows);
  launch("find_runs", find_runs_kernel, grid_of(rows), sorted, rows, starts);
  const BagWork work(host, edges.receivers, Bags{{starts, false}, rows, rows});
  const int bytes = std::min(head_vector_bytes(values, edges), totals.sink.vector_bytes(values));
  with_vector(values.dtype, bytes, [&](auto zero, auto n) {
    using T = decltype(zero);
    const auto partials = Partials<Acc<T>>::allocate(host, work.entries, work.longest, values.cols, false);
    const Cells cells(work.workers(), values.cols / n);
    launch("sum_edges", sum_edges_kernel<T, decltype(n)::value>, grid_of(cells.count), values, edges,
           sorted.order.current, work, cells, partials, totals);
    merge_sums<T>(work.runs, partials, work.entries, work.longest, totals);
  });
}

inline void sum_edges(Host& host, const Matrix& values, const Edges& edges, bool mean, void* out,
                      const Addend& into) {
  Entries entries = edges.receivers;
  if (values.cols == 0 || entries.rows == 0) {
    validate(edges.listed_senders(), Bags{});
    return validate(entries, Bags{});
  }
  entries.weights = edges.senders.weights;
  Transpose problem = transpose_of(host, values, entries, Bags{{}, 0, entries.count, 1});
  const Sink sink{into};
  if (entries.count == 0) {
    if (out) problem.zero_output(host, out);
    return;
  }
  if (edges.senders.heads > 1 || edges.ties.sent.data)
    return sum_edges_as_bags(host, values, edges, problem.targets, {out, values.cols, nullptr, mean, sink});
  if (edges.senders.rows.data) {
    checked_count(edges.senders.bound, "senders");
    uint32_t* const rows = host.scratch_array<uint32_t>(entries.count);
    launch("list_senders", list_senders_kernel, grid_of(entries.count), edges.listed_senders(), rows);
    problem.terms.bag_of = rows;
  }
  sum_dense(host, problem, mean, out, sink);
}

// A team of lanes.cuh takes one head of one edge.
template <class T, int N>
EMBEDLAB_KERNEL void dot_edges_kernel(Matrix values, Matrix grad, Edges edges, Cells places, T* out) {
  const Team<N> team;
  const int64_t place = lesser(team.entry, places.count - 1);
  const auto [e, head] = places[place];
  const int64_t receiver = checked_row(edges.receivers, e), sender = edges.senders[e];
  assert_indices(uint64_t(sender) < uint64_t(edges.senders.bound));
  const int64_t vectors = values.cols / edges.senders.heads / N;

  Acc<T> lanes[N] = {};
  for (int64_t vector = head * vectors + team.member; vector < (head + 1) * vectors;
       vector += team.kThreads) {
    Acc<T> terms[N];
    load_edge<T, N>(values, edges.ties, sender, receiver, place, vector, terms);
    const auto g = Vector<T, N>::load(column_start<T, N>(grad, vector) + receiver * grad.row_stride);
#pragma unroll
    for (int k = 0; k < N; ++k) lanes[k] = fused(terms[k], g[k], lanes[k]);
  }
  const Acc<T> sum = merge_lanes(lanes, [](Acc<T> a, Acc<T> b) { return a + b; }) + Acc<T>(0);
  if (team.entry < places.count && team.member == 0) out[place] = narrow<T>(sum);
}

inline void dot_edges(const Matrix& values, const Matrix& grad, const Edges& edges, void* out) {
  const Cells places(edges.receivers.count, edges.senders.heads);
  const int bytes = std::min(head_vector_bytes(values, edges), vector_bytes(grad));
  with_vector(values.dtype, bytes, [&](auto zero, auto n) {
    using T = decltype(zero);
    launch("dot_edges", dot_edges_kernel<T, decltype(n)::value>, grid_of(places.count * (kLanes / n)), values,
           grad, edges, places, static_cast<T*>(out));
  });
}

}  // namespace embedlab::gpu
