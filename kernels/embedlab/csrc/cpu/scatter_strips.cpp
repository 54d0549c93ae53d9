// The elementwise scatter without a sort, for outputs whose strips fit in the cache.
// One worker adds a strip's terms in source order, straight into accumulators.
#include "cpu/chunked_sums.h"
#include "cpu/safeguard.h"
#include "cpu/scatter.h"

namespace embedlab::cpu {
namespace {

// A narrower strip's rows are too short for a loop each. It goes down its columns instead, a stretch at a
// time.
constexpr int64_t kFewestRowTerms = 8, kColumnTerms = 128;

// Adds from[k * grad_stride] to the slot index[k * index_stride] * along + k * across + first, for k below
// `count`.
template <class T, class Index>
EMBEDLAB_INLINE void add_terms(ChunkedSums<Acc<T>>& sums, const Index* index, const T* from, PickCheck check,
                               int64_t count, int64_t index_stride, int64_t grad_stride, int64_t along,
                               int64_t across, int64_t first = 0) {
  int64_t k = 0;
  // Four rows are read ahead of the stores, so that no store's address waits for a load behind another store.
  for (; k + 4 <= count; k += 4) {
    uint64_t rows[4];
    bool valid = true;
    EMBEDLAB_UNROLL
    for (int u = 0; u < 4; ++u) {
      rows[u] = int64_t(index[(k + u) * index_stride]);
      valid = valid && rows[u] < check.check.bound;
    }
    if (__builtin_expect(!valid, 0)) break;
    EMBEDLAB_UNROLL
    for (int u = 0; u < 4; ++u)
      sums.add(rows[u] * along + (k + u) * across + first, widen(from[(k + u) * grad_stride]));
  }
  for (; k < count; ++k) {
    const int64_t row = check(index[k * index_stride]);
    if (row >= 0) sums.add(row * along + k * across + first, widen(from[k * grad_stride]));
  }
}

template <class T>
void add_strip(const ChunkedSums<Acc<T>> sums, int64_t rows, const Strip& strip, int64_t width,
               const Addend into) {
  T* const to = static_cast<T*>(into.data) + strip.outer * rows * into.row_stride + strip.col;
  const Acc<T> alpha = Acc<T>(into.alpha);
  if (width == 1) return drain_into(to, into.row_stride, alpha, sums.sums(), sums.counts(), rows);
  if (width == into.row_stride) return drain_into(to, 1, alpha, sums.sums(), sums.counts(), rows * width);
  for (int64_t row = 0; row < rows; ++row) {
    prefetch(uintptr_t(to) + (row + 16) * into.row_stride * sizeof(T));
    drain_into(to + row * into.row_stride, 1, alpha, sums.sums() + row * width, sums.counts() + row * width,
               strip.width);
  }
}

template <class T, class Index>
void add_strips(Host& host, const Cube& grad, const Picks& shared, const Index* index, Safeguard& safeguard,
                const Output& output) {
  const PickCheck shared_check = safeguard.check();
  T* const out = static_cast<T*>(output.data);
  using A = Acc<T>;
  using Sums = ChunkedSums<A>;
  host.stage("embedlab::reduce");
  const int64_t width = strip_width(shared, sizeof(T)), slots = shared.rows * width;
  const Strips strips(shared, width);
  const int64_t out_bytes = shared.outer * shared.rows * shared.inner * sizeof(T);
  const int64_t bytes = element_count(shared) * kBytesPerPick + out_bytes;
  const int workers = int(std::min<int64_t>(workers_for(host, bytes), strips.count));
  const int64_t tasks = std::min(strips.count, tasks_for(workers, bytes));
  Accumulators<A> all(host, workers, slots);
  const PerWorker<char> spills(host, workers, Sums::spill_bytes(shared.count * width));
  const bool contiguous = width == shared.inner;
  // Strips narrower than the output write one line a row, which the hardware cannot prefetch: stream those
  // sooner.
  const bool streaming = contiguous ? worth_streaming(out_bytes) && slots % Simd<T>::kWidth == 0
                                    : worth_streaming(4 * out_bytes) && shared.inner % width == 0;

  for_tasks(host, workers, tasks, [&, grad, width](int64_t task, int worker) {
    const Picks picks = shared;  // copies that the stores below cannot alias
    const PickCheck check = shared_check;
    for (int64_t s = share(strips.count, task, tasks), stop = share(strips.count, task + 1, tasks); s < stop;
         ++s) {
      if (safeguard.failed()) return;  // the accumulators may not be clear
      const Strip strip = strips[s];
      Sums strip_sums = all.of(worker, spills[worker]);
      const Index* at = index + strip.outer * picks.outer_stride + strip.col * picks.inner_stride;
      const T* from =
          static_cast<const T*>(grad.data) + strip.outer * grad.outer_stride + strip.col * grad.inner_stride;
      const auto add_run = [&](auto... shape)
                               EMBEDLAB_LAMBDA { add_terms(strip_sums, at, from, check, shape...); };
      if (width > 1 && width < kFewestRowTerms) {
        for (int64_t j = 0; j < picks.count; j += kColumnTerms) {
          for (int64_t c = 0; c < strip.width; ++c) {
            add_terms(strip_sums, at + j * picks.along_stride + c * picks.inner_stride,
                      from + j * grad.along_stride + c * grad.inner_stride, check,
                      std::min(kColumnTerms, picks.count - j), picks.along_stride, grad.along_stride, width,
                      0, c);
          }
        }
      } else if (width > 1) {
        const bool unit = picks.inner_stride == 1 && grad.inner_stride == 1;
        for (int64_t j = 0; j < picks.count; ++j, at += picks.along_stride, from += grad.along_stride) {
          prefetch_span(uintptr_t(at) + 16 * picks.along_stride * sizeof(Index), width * sizeof(Index));
          prefetch(uintptr_t(from) + 16 * grad.along_stride * sizeof(T));
          if (unit && strip.width == kLine / sizeof(T))
            add_run(kLine / sizeof(T), 1, 1, kLine / sizeof(T), 1);
          else add_run(strip.width, picks.inner_stride, grad.inner_stride, width, 1);
        }
      } else if (picks.along_stride == 1 && grad.along_stride == 1) {
        constexpr int64_t kStep = 32;
        const bool uncached = slots * sizeof(A) > 512 << 10;
        for (int64_t j = 0; j < picks.count; j += kStep, at += kStep, from += kStep) {
          prefetch_span(uintptr_t(at) + 2048, kStep * sizeof(Index));
          prefetch_span(uintptr_t(from) + 1024, kStep * sizeof(T));
          for (int64_t k = kStep; uncached && j + 2 * kStep <= picks.count && k < 2 * kStep; ++k)
            strip_sums.prefetch_slot(at[k]);
          add_run(std::min(kStep, picks.count - j), 1, 1, 1, 0);
        }
      } else {
        add_run(picks.count, picks.along_stride, grad.along_stride, 1, 0);
      }
      strip_sums.finish();
      if (output.adds) {
        if (!safeguard.failed()) add_strip<T>(strip_sums, picks.rows, strip, width, output);
        continue;
      }
      memset(strip_sums.counts(), 0, slots);

      A* const sums = strip_sums.sums();
      T* const to = out + strip.outer * picks.rows * picks.inner + strip.col;
      if (contiguous) drain(to, sums, slots, streaming);
      for (int64_t row = 0; !contiguous && row < picks.rows; ++row)
        drain(to + row * picks.inner, sums + row * width, strip.width, streaming);
    }
  });
}

}  // namespace

void scatter_strips(Host& host, const Cube& grad, const Picks& picks, const Output& output) {
  const bool one_strip = Strips(picks, strip_width(picks, grad.element_size)).count == 1;
  Safeguard safeguard(host, picks, output, grad.element_size, one_strip);
  with_dtype(grad.dtype, [&]<class T>(T) {
    with_indices(picks.index,
                 [&](const auto* index) { add_strips<T>(host, grad, picks, index, safeguard, output); });
  });
  safeguard.raise_if_failed(host);
}

}  // namespace embedlab::cpu
