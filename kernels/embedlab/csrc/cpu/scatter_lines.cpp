// The elementwise scatter of a few picks from each of many lines, as a router's top-k is.
//
// A line has at most one chunk of terms, so none need counting, and many lines can be taken in one go.
#include <numeric>

#include "cpu/chunked_sums.h"
#include "cpu/safeguard.h"
#include "cpu/scatter.h"

namespace embedlab::cpu {
namespace {

constexpr int64_t kBlockBytes = 8 << 10;  // of accumulators, which then stay in the L1 cache

// Sums a block of lines, then writes it out whole.
template <class T, class Index>
void write_lines(Host& host, const Cube& grad, const Picks& shared, const Index* index, PickCheck check,
                 T* out) {
  using A = Acc<T>;
  const int64_t out_bytes = shared.outer * shared.rows * sizeof(T),
                bytes = element_count(shared) * kBytesPerPick + out_bytes;
  // Whole vectors of lines keep each block's start aligned for streaming.
  const int64_t aligned = Simd<T>::kWidth / std::gcd<int64_t>(shared.rows, Simd<T>::kWidth),
                lines = ceil_div(ceil_div(kBlockBytes / sizeof(A), shared.rows), aligned) * aligned,
                blocks = ceil_div(shared.outer, lines);
  const int workers = int(std::min<int64_t>(workers_for(host, bytes), blocks));
  const int64_t tasks = std::min(blocks, tasks_for(workers, bytes));
  const int64_t slots = std::min(lines, shared.outer) * shared.rows;
  const PerWorker<A> all(host, workers, slots);
  const bool streaming = worth_streaming(out_bytes);

  for_tasks(host, workers, tasks, [&](int64_t task, int worker) {
    const Picks picks = shared;  // copies that the stores below cannot alias
    const int64_t grad_step = grad.along_stride;
    const PickCheck row_of = check;
    std::fill_n(all[worker], slots, A(0));
    for (int64_t block = share(blocks, task, tasks); block < share(blocks, task + 1, tasks); ++block) {
      const int64_t first = block * lines, stop = std::min(first + lines, picks.outer);
      A* sums = all[worker];
      for (int64_t o = first; o < stop; ++o, sums += picks.rows) {
        const Index* const at = index + o * picks.outer_stride;
        const T* const from = static_cast<const T*>(grad.data) + o * grad.outer_stride;
        EMBEDLAB_UNROLL_BY(4)
        for (int64_t j = 0; j < picks.count; ++j) {
          const int64_t row = row_of(at[j * picks.along_stride]);
          if (row >= 0) sums[row] += widen(from[j * grad_step]);
        }
      }
      drain(out + first * picks.rows, all[worker], (stop - first) * picks.rows, streaming);
    }
  });
}

// Only named elements may be written, so a line's picks are walked again to find their sums. All results are
// made before any is stored, so an element that is named twice gets the same one twice.
template <class T, class Index>
void add_lines(Host& host, const Cube& terms, const Picks& shared, const Index* index, const Addend& into) {
  using A = Acc<T>;
  const int workers = workers_for(host, element_count(shared) * kBytesPerPick);
  const PerWorker<A> all(host, workers, shared.rows);
  for_workers(host, workers, [&](int worker) {
    A* const sums = all[worker];
    std::fill_n(sums, shared.rows, A(0));
    const A alpha = A(into.alpha);  // copies that the stores below cannot alias
    const int64_t count = shared.count, index_step = shared.along_stride, term_step = terms.along_stride,
                  stride = into.row_stride;
    for (int64_t o = share(shared.outer, worker, workers), stop = share(shared.outer, worker + 1, workers);
         o < stop; ++o) {
      for (int64_t col = 0; col < shared.inner; ++col) {
        const Index* const at = index + o * shared.outer_stride + col * shared.inner_stride;
        const T* const from =
            static_cast<const T*>(terms.data) + o * terms.outer_stride + col * terms.inner_stride;
        T* const to = static_cast<T*>(into.data) + o * shared.rows * stride + col;
        T results[kChunk];
        for (int64_t j = 0; j < count; ++j) sums[at[j * index_step]] += widen(from[j * term_step]);
        for (int64_t j = 0; j < count; ++j) {
          const int64_t row = at[j * index_step];
          results[j] = added(to[row * stride], sums[row], alpha);
        }
        for (int64_t j = 0; j < count; ++j) {
          const int64_t row = at[j * index_step];
          to[row * stride] = results[j];
          sums[row] = 0;
        }
      }
    }
  });
}

}  // namespace

void scatter_lines(Host& host, const Cube& grad, const Picks& picks, const Output& output) {
  host.stage("embedlab::reduce");
  IndexGuard guard(picks.rows);
  if (output.adds) check_picks(host, picks);
  with_indices(picks.index, [&](const auto* index) {
    with_dtype(grad.dtype, [&]<class T>(T) {
      if (output.adds) add_lines<T>(host, grad, picks, index, output);
      else
        write_lines(host, grad, picks, index, {guard.check(), picks.skip_empty},
                    static_cast<T*>(output.data));
    });
  });
  guard.raise_if_failed(host);
}

}  // namespace embedlab::cpu
