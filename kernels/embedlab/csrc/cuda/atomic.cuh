// The "index_add" backward of all three ops: zero the output, then add each term with vector atomics.
#pragma once

#include "cuda/transpose.cuh"

namespace embedlab::gpu {

constexpr int kAtomicsEach = kBatch / 2;

template <class T, int N>
EMBEDLAB_KERNEL void atomic_sum_kernel(Transpose problem, Cells cells, T* out) {
  const Targets& targets = problem.targets;
  const Terms& terms = problem.terms;
  Cell own[kAtomicsEach];
  uint32_t sources[kAtomicsEach];
#pragma unroll
  for (int u = 0; u < kAtomicsEach; ++u) {
    own[u] = cells[lesser(item_number(blockIdx.x, kAtomicsEach, u), cells.count - 1)];
    sources[u] = terms.source(uint32_t(own[u].item));
  }
  Vector<T, N> x[kAtomicsEach];
#pragma unroll
  for (int u = 0; u < kAtomicsEach; ++u) x[u] = terms.load<T, N>(sources[u], own[u].vector);
  int64_t rows[kAtomicsEach];
  load_indices(targets.index, rows, [&](int u) { return targets.index_position(uint32_t(own[u].item)); });
  check_indices(targets.bounds, rows);

#pragma unroll
  for (int u = 0; u < kAtomicsEach; ++u) {
    if (item_number(blockIdx.x, kAtomicsEach, u) >= cells.count || targets.bounds.is_skipped(rows[u])) continue;
    const uint32_t i = uint32_t(own[u].item);
    if (terms.weighted() || terms.entries.frequencies) {
      Acc<T> weight = terms.weight<T>(i, sources[u]), values[N];
      if (terms.entries.frequencies) weight /= Acc<T>(terms.entries.frequencies[i]);
#pragma unroll
      for (int k = 0; k < N; ++k) values[k] = weight * x[u][k];
      x[u] = Vector<T, N>::rounded(values);
    }
    const auto term = x[u].elements();
    atomic_add(out + targets.target(i, rows[u]) * terms.grad.cols + own[u].vector * N, term.at);
  }
}

// Rows must be at least one element wide.
inline void sum_atomic(Host& host, const Transpose& problem, void* out) {
  problem.zero_output(host, out);
  host.stage("embedlab::atomic_add");
  const Matrix& grad = problem.terms.grad;
  with_vector(grad.dtype, vector_bytes(grad), [&](auto zero, auto n) {
    using T = decltype(zero);
    const Cells cells(problem.targets.entries, grad.cols / n);
    launch("atomic_sum", atomic_sum_kernel<T, decltype(n)::value>, grid_of(ceil_div(cells.count, kAtomicsEach)),
           problem, cells, static_cast<T*>(out));
  });
}

}  // namespace embedlab::gpu
