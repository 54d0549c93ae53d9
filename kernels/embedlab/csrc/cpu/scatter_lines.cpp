// The elementwise scatter of a few picks from each of many lines, as a router's top-k is.
//
// A block of lines is summed in one go, and then written out whole, or added where it got terms.
#include <numeric>

#include "cpu/chunked_sums.h"
#include "cpu/safeguard.h"
#include "cpu/scatter.h"

namespace embedlab::cpu {
namespace {

constexpr int64_t kBlockBytes = 8 << 10;  // of accumulators, which then stay in the L1 cache

// A line has at most one chunk of terms, so none need counting.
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

template <class T, class Index>
void add_lines(Host& host, const Cube& terms, const Picks& shared, const Index* index,
               IndexGuard::Check check, const Addend& into) {
  using Sums = ChunkedSums<Acc<T>>;
  const int64_t lines = std::min(ceil_div(kBlockBytes / sizeof(Acc<T>), shared.rows), shared.outer);
  const int workers =
      int(std::min<int64_t>(workers_for(host, element_count(shared) * kBytesPerPick), shared.outer));
  Accumulators<Acc<T>> all(host, workers, lines * shared.rows);
  const PerWorker<char> spills(host, workers, Sums::spill_bytes(lines * shared.count));

  for_workers(host, workers, [&](int worker) {
    const Picks picks = shared;  // copies that the stores below cannot alias
    const Cube grad = terms;
    const IndexGuard::Check row_of = check;
    Sums sums = all.of(worker, spills[worker]);
    const int64_t end = share(picks.outer, worker + 1, workers);
    for (int64_t first = share(picks.outer, worker, workers); first < end; first += lines) {
      const int64_t stop = std::min(first + lines, end);
      for (int64_t o = first, slot = 0; o < stop; ++o, slot += picks.rows) {
        const Index* const at = index + o * picks.outer_stride;
        const T* const from = static_cast<const T*>(grad.data) + o * grad.outer_stride;
        EMBEDLAB_UNROLL_BY(4)
        for (int64_t j = 0; j < picks.count; ++j)
          sums.add(slot + row_of(at[j * picks.along_stride]), widen(from[j * grad.along_stride]));
      }
      sums.finish();
      drain_into(static_cast<T*>(into.data) + first * picks.rows * into.row_stride, into.row_stride,
                 Acc<T>(into.alpha), sums.sums(), sums.counts(), (stop - first) * picks.rows);
    }
  });
}

}  // namespace

void scatter_lines(Host& host, const Cube& grad, const Picks& picks, const Output& output) {
  Safeguard safeguard(host, picks, output, grad.element_size);
  host.stage("embedlab::reduce");
  with_indices(picks.index, [&](const auto* index) {
    with_dtype(grad.dtype, [&]<class T>(T) {
      if (output.adds) add_lines<T>(host, grad, picks, index, safeguard.check().check, output);
      else write_lines(host, grad, picks, index, safeguard.check(), static_cast<T*>(output.data));
    });
  });
  safeguard.raise_if_failed(host);
}

}  // namespace embedlab::cpu
