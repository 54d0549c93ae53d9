// The deterministic backward, dense and coalesced: the choice of a route, and the route that needs no sort.
#pragma once

#include "cuda/reduce.cuh"

namespace embedlab::gpu {

// For at most one chunk of entries and a small output: each output vector looks through all of them.
template <class T, int N>
EMBEDLAB_KERNEL void direct_sum_kernel(Transpose problem, Cells cells, bool averaged, T* out, Sink sink) {
  int64_t* targets = shared_memory<int64_t>();
  const uint32_t entries = problem.targets.entries;
  if (threadIdx.x < entries) targets[threadIdx.x] = problem.targets[threadIdx.x];
  __syncthreads();
  if (thread_number() >= cells.count) return;
  const auto [row, vector] = cells[thread_number()];

  Acc<T> sums[N] = {};
  uint32_t terms = 0;
#pragma unroll 1
  for (uint32_t i = 0; i < entries; ++i) {
    if (targets[i] != row) continue;
    const uint32_t source = problem.terms.source(i);
    add_weighted(sums, problem.terms.weight<T>(i, source), problem.terms.load<T, N>(source, vector));
    ++terms;
  }
  if (averaged && terms > 0) divide_all(sums, Acc<T>(terms));
  if (!sink.into.data) return Vector<T, N>::rounded(sums).store(out + thread_number() * N);
  if (terms == 0) return;
  T* const to = sink.at<T>(row) + vector * N;
  sink.add(to, sink.load<T, N>(to), sums);
}

inline bool suits_direct_sum(const Transpose& problem) {
  const int64_t vectors = problem.targets.count * problem.row_bytes() / vector_bytes(problem.terms.grad);
  return problem.targets.entries <= kChunk && vectors > 0 &&
         vectors <= tuning.direct_work / problem.targets.entries;
}

inline void direct_sum(Host& host, const Transpose& problem, bool averaged, void* out, const Sink& sink) {
  host.stage("embedlab::reduce");
  const Matrix& grad = problem.terms.grad;
  with_vector(grad.dtype, sink.vector_bytes(grad), [&](auto zero, auto n) {
    using T = decltype(zero);
    const Cells cells(problem.targets.count, grad.cols / n);
    const Grid grid{ceil_div(cells.count, kMaxThreads), kMaxThreads, kChunk * int(sizeof(int64_t))};
    launch("direct_sum", direct_sum_kernel<T, decltype(n)::value>, grid, problem, cells, averaged,
           static_cast<T*>(out), sink);
  });
}

// Rows must be at least one element wide. With a sink, `out` is null and nothing is zeroed.
inline void sum_dense(Host& host, const Transpose& problem, bool averaged, void* out, const Sink& sink = {}) {
  const Targets& targets = problem.targets;
  if (targets.entries == 0) return problem.zero_output(host, out);
  if (!sink.planes.are_several() && suits_direct_sum(problem))
    return direct_sum(host, problem, averaged, out, sink);

  // With more than 16 rows to an entry, zeroing them all writes under a sixteenth of the output twice.
  const bool may_mark = !needs_wide_keys(targets) && ceil_div(targets.count, 16) <= targets.entries &&
                        problem.row_bytes() >= tuning.sparing_bytes;
  ZeroFill zeros(host, out, sink.into.data ? 0 : targets.count, problem.row_bytes(),
                 sort_slices(targets) + kPlanSlices, may_mark);
  Totals totals{out, problem.terms.grad.cols, nullptr, averaged, sink};
  if (needs_wide_keys(targets)) {
    int64_t* places = host.scratch_array<int64_t>(targets.entries);
    totals.places = places;
    const auto sorted = number_runs(host, sort_entries<uint64_t>(host, targets, zeros),
                                    [&](const uint32_t*) { return places; });
    return reduce(host, problem, sorted, totals, zeros);
  }
  reduce(host, problem, sort_entries<uint32_t>(host, targets, zeros), totals, zeros);
}

EMBEDLAB_KERNEL void expand_keys_kernel(const int64_t* rows, Cells cells, int64_t* keys) {
  if (thread_number() >= cells.count) return;
  const auto [run, column] = cells[thread_number()];
  keys[thread_number()] = rows[run] * int64_t(cells.vectors.value) + column;
}

// A gather of whole rows has a key for each element of a row, and everything else one key per row.
inline void sum_coalesced(Host& host, const Transpose& problem, bool averaged, int64_t keys_per_row) {
  const Targets& targets = problem.targets;
  if (targets.entries == 0) return void(host.coalesced_output(0));

  int64_t runs = 0;
  int64_t* places = nullptr;
  Coalesced result{};
  const auto allocate = [&](const uint32_t* count) {
    runs = read_back(count);
    result = host.coalesced_output(runs * keys_per_row);
    return places = keys_per_row == 1 ? result.keys : host.scratch_array<int64_t>(runs);
  };
  ZeroFill none;
  const Sorted<uint32_t> sorted =
      needs_wide_keys(targets) ? number_runs(host, sort_entries<uint64_t>(host, targets, none), allocate)
                               : number_runs(host, sort_entries<uint32_t>(host, targets, none), allocate);
  if (runs == 0 || problem.terms.grad.cols == 0) return;
  if (keys_per_row > 1) {
    const Cells cells(runs, keys_per_row);
    launch("expand_keys", expand_keys_kernel, grid_of(cells.count), places, cells, result.keys);
  }
  reduce(host, problem, sorted, {result.values, problem.terms.grad.cols, nullptr, averaged}, none);
}

// The uncoalesced sparse gradient: each term on its own.
template <class T, int N>
EMBEDLAB_KERNEL void terms_kernel(Terms terms, const int64_t* kept, Cells cells, T* out) {
  if (thread_number() >= cells.count) return;
  const auto [item, vector] = cells[thread_number()];
  const uint32_t i = uint32_t(kept ? kept[item] : item), source = terms.source(i);
  const Vector<T, N> x = terms.load<T, N>(source, vector);
  if (!kept) checked_row(terms.entries, i);
  const Acc<T> weight = terms.weight<T>(i, source);
  Acc<T> values[N];
#pragma unroll
  for (int k = 0; k < N; ++k) values[k] = weight * x[k];
  if (terms.entries.frequencies) divide_all(values, Acc<T>(terms.entries.frequencies[i]));
  Vector<T, N>::rounded(values).store(out + thread_number() * N);
}

inline void spread_terms(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags,
                         const int64_t* kept, int64_t count, void* out) {
  if (kept || count == 0 || grad.cols == 0) validate(entries, bags);
  if (count == 0 || grad.cols == 0) return;
  const Terms terms = bag_terms(host, grad, entries, bags);
  with_vector(grad.dtype, vector_bytes(grad), [&](auto zero, auto n) {
    using T = decltype(zero);
    const Cells cells(count, grad.cols / n);
    launch("terms", terms_kernel<T, decltype(n)::value>, grid_of(cells.count), terms, kept, cells,
           static_cast<T*>(out));
  });
}

}  // namespace embedlab::gpu
