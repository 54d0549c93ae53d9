// The "index_add" backward of all three ops: zero the output, then add each term with vector atomics.
#pragma once

#include "cuda/transpose.cuh"

namespace embedlab::gpu {

constexpr int kAtomicsEach = kBatch / 2;

// A thread takes one vector of columns of a few entries, `step` from each other.
template <class T, int N>
EMBEDLAB_KERNEL void atomic_sum_kernel(Transpose problem, Cells cells, uint32_t step, T* out) {
  if (thread_number() >= cells.count) return;
  const Targets& targets = problem.targets;
  const Terms& terms = problem.terms;
  const Cell cell = cells[thread_number()];

  uint32_t positions[kAtomicsEach], sources[kAtomicsEach];
  Point<uint32_t> points[kAtomicsEach];
#pragma unroll
  for (int u = 0; u < kAtomicsEach; ++u) {
    positions[u] = lesser(uint32_t(cell.item) + u * step, targets.entries - 1);
    points[u] = targets.axes[positions[u]];
    sources[u] = terms.source(positions[u], points[u]);
  }
  Vector<T, N> x[kAtomicsEach];
#pragma unroll
  for (int u = 0; u < kAtomicsEach; ++u) x[u] = terms.load<T, N>(sources[u], cell.vector);
  int64_t rows[kAtomicsEach];
  load_indices(targets.index, rows, [&](int u) { return targets.strides(points[u]); });

  if (terms.weighted() || terms.entries.frequencies) {
    Acc<T> weights[kAtomicsEach];
    terms.load_weights<T>(positions, sources, weights);
    divide_by_frequencies(terms.entries, positions, weights);
#pragma unroll
    for (int u = 0; u < kAtomicsEach; ++u) {
      Acc<T> values[N];
#pragma unroll
      for (int k = 0; k < N; ++k) values[k] = weights[u] * x[u][k];
      x[u] = Vector<T, N>::rounded(values);
    }
  }

  check_indices(targets.bounds, rows);
#pragma unroll
  for (int u = 0; u < kAtomicsEach; ++u) {
    if (uint32_t(cell.item) + u * step >= targets.entries || targets.bounds.is_skipped(rows[u])) continue;
    const auto term = x[u].elements();
    const int64_t at = targets.target(points[u], rows[u]) * terms.grad.cols + cell.vector * N;
    if constexpr (sizeof(T) * N == 2) {
      // A lone 16-bit atomic is a compare-and-swap loop. A pair is not, and adding -0 changes no neighbour.
      if ((at | 1) < targets.count * terms.grad.cols) {
        const T nothing{0x8000}, pair[2] = {at & 1 ? nothing : term.at[0], at & 1 ? term.at[0] : nothing};
        atomic_add(out + (at & ~int64_t(1)), pair);
        continue;
      }
    }
    atomic_add(out + at, term.at);
  }
}

// Rows must be at least one element wide.
inline void sum_atomic(Host& host, const Transpose& problem, void* out) {
  problem.zero_output(host, out);
  host.stage("embedlab::atomic_add");
  const Matrix& grad = problem.terms.grad;
  with_vector(grad.dtype, vector_bytes(grad), [&](auto zero, auto n) {
    using T = decltype(zero);
    const uint32_t step = uint32_t(ceil_div(problem.targets.entries, kAtomicsEach));
    const Cells cells(step, grad.cols / n);
    launch("atomic_sum", atomic_sum_kernel<T, decltype(n)::value>, grid_of(cells.count), problem, cells,
           step, static_cast<T*>(out));
  });
}

}  // namespace embedlab::gpu
