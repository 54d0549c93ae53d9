// The elementwise scatter without a sort, for outputs whose strips fit in the cache.
// One worker adds a strip's terms in source order, straight into accumulators.
#include "cpu/chunked_sums.h"
#include "cpu/scatter.h"

namespace embedlab::cpu {
namespace {

// Adds from[k * grad_stride] to the slot index[k * index_stride] * along + k * across, for k below `count`.
template <class T, class Index>
EMBEDLAB_INLINE void add_terms(ChunkedSums<Acc<T>>& sums, const Index* index, const T* from, PickCheck check,
                               int64_t count, int64_t index_stride, int64_t grad_stride, int64_t along,
                               int64_t across) {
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
      sums.add(rows[u] * along + (k + u) * across, widen(from[(k + u) * grad_stride]));
  }
  for (; k < count; ++k) {
    const int64_t row = check(index[k * index_stride]);
    if (row >= 0) sums.add(row * along + k * across, widen(from[k * grad_stride]));
  }
}

int64_t strip_width(const Picks& picks, int element_size) {
  return std::min<int64_t>(picks.inner, kLine / element_size);
}

template <class T>
void add_strip(const ChunkedSums<Acc<T>>& sums, const Strip& strip, int64_t rows, int64_t width,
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

// Strips are finished one by one, so existing values would change before a later strip's bad index is seen.
template <class Index>
void check_picks(Host& host, const Picks& picks, const Index* index) {
  IndexGuard guard(picks.rows);
  const PickCheck check{guard.check(), picks.skip_empty};
  const int64_t outer = picks.outer_stride ? picks.outer : 1, inner = picks.inner_stride ? picks.inner : 1;
  const auto check_run = [check](const Index* at, int64_t count, int64_t stride) {
    EMBEDLAB_UNROLL_BY(4)
    for (int64_t k = 0; k < count; ++k) check(at[k * stride]);
  };
  const bool flat = inner == 1 && (outer == 1 || picks.outer_stride == picks.count * picks.along_stride);
  for_ranges(host, outer * picks.count, inner * sizeof(Index), [&](int64_t begin, int64_t end) {
    if (flat) return check_run(index + begin * picks.along_stride, end - begin, picks.along_stride);
    for (int64_t i = begin, lines; i < end; i += lines) {
      const Index* at = index + row_offset(picks, i, picks.outer_stride, picks.along_stride);
      lines = inner > 1 ? 1 : std::min(end - i, picks.count - i % picks.count);
      inner > 1 ? check_run(at, inner, picks.inner_stride) : check_run(at, lines, picks.along_stride);
    }
  });
  guard.raise_if_failed(host);
}

template <class T, class Index>
void add_strips(Host& host, const Cube& grad, const Picks& shared, const Index* index, PickCheck check,
                const Output& output) {
  T* const out = static_cast<T*>(output.data);
  using A = Acc<T>;
  using Sums = ChunkedSums<A>;
  host.stage("embedlab::reduce");
  const int64_t width = strip_width(shared, sizeof(T)), slots = shared.rows * width;
  const Strips strips(shared, width);
  const int64_t out_bytes = shared.outer * shared.rows * shared.inner * sizeof(T),
                bytes = element_count(shared) * 16 + out_bytes;
  const int workers = int(std::min<int64_t>(workers_for(host, bytes), strips.count));
  const int64_t tasks = std::min(strips.count, tasks_for(workers, bytes));
  Accumulators<A> all(host, workers, slots);
  const PerWorker<typename Sums::Spill> spills(host, workers, Sums::spill_capacity(shared.count * width));
  const bool contiguous = width == shared.inner;
  // Strips narrower than the output write one line a row, which the hardware cannot prefetch: stream those
  // sooner.
  const bool streaming = contiguous ? worth_streaming(out_bytes) && slots % Simd<T>::kWidth == 0
                                    : worth_streaming(4 * out_bytes) && shared.inner % width == 0;

  for_tasks(host, workers, tasks, [&, picks = shared, grad, check, width](int64_t task, int worker) {
    for (int64_t s = share(strips.count, task, tasks), stop = share(strips.count, task + 1, tasks); s < stop;
         ++s) {
      const Strip strip = strips[s];
      Sums strip_sums = all.of(worker, spills[worker]);
      const Index* at = index + strip.outer * picks.outer_stride + strip.col * picks.inner_stride;
      const T* from =
          static_cast<const T*>(grad.data) + strip.outer * grad.outer_stride + strip.col * grad.inner_stride;
      const auto add_run = [&](auto... shape)
                               EMBEDLAB_LAMBDA { add_terms(strip_sums, at, from, check, shape...); };
      if (width > 1) {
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
        add_strip<T>(strip_sums, strip, picks.rows, width, output);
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

// A line of at most one chunk needs no counting. Its picks are walked a second time to find their sums.
template <class T, class Index>
void add_lines(Host& host, const Cube& terms, const Picks& shared, const Index* index, const Addend& into) {
  host.stage("embedlab::reduce");
  const int workers = workers_for(host, element_count(shared) * 16);
  Accumulators<Acc<T>> all(host, workers, shared.rows);
  for_workers(host, workers, [&, picks = shared, terms, into](int worker) {
    const ChunkedSums<Acc<T>> own = all.of(worker, nullptr);
    Acc<T>* const sums = own.sums();
    uint8_t* const pending = own.counts();
    const Acc<T> alpha = Acc<T>(into.alpha);
    for (int64_t o = share(picks.outer, worker, workers), stop = share(picks.outer, worker + 1, workers);
         o < stop; ++o) {
      const Index* at = index + o * picks.outer_stride;
      const T* from = static_cast<const T*>(terms.data) + o * terms.outer_stride;
      T* const to = static_cast<T*>(into.data) + o * picks.rows * into.row_stride;
      for (int64_t j = 0; j < picks.count; ++j) {
        const int64_t row = at[j * picks.along_stride];
        sums[row] += widen(from[j * terms.along_stride]);
        pending[row] = 1;
      }
      for (int64_t j = 0; j < picks.count; ++j) {
        const int64_t row = at[j * picks.along_stride];
        if (!std::exchange(pending[row], 0)) continue;
        to[row * into.row_stride] =
            added(to[row * into.row_stride], std::exchange(sums[row], Acc<T>(0)), alpha);
      }
    }
  });
}

struct Sharing {
  int64_t strips, threads, strip_bytes;

  Sharing(Host& host, const Cube& grad, const Picks& picks) {
    const int64_t width = strip_width(picks, grad.element_size);
    strips = Strips(picks, width).count;
    threads = workers_for(host, element_count(picks) * 16);
    strip_bytes = picks.rows * width * (grad.element_size == 8 ? 9 : 5);
  }
};

}  // namespace

// Strips cost a pass over accumulators the size of the output, and give a whole strip to one worker.
bool suits_strips(Host& host, const Cube& grad, const Picks& picks) {
  const Sharing sharing(host, grad, picks);
  const int64_t accumulators = std::min(sharing.threads, sharing.strips) * sharing.strip_bytes;
  return picks.rows > 0 && picks.rows <= 32 * picks.count && accumulators <= 20 * element_count(picks) &&
         sharing.strips * 6 >= sharing.threads;
}

bool strips_are_best(Host& host, const Cube& grad, const Picks& picks) {
  const Sharing sharing(host, grad, picks);
  if (sharing.strips >= sharing.threads) return sharing.strip_bytes <= 1 << 20;
  // Tiles cost about three times as much for each term as a strip that stays in the L2 cache.
  return sharing.strip_bytes <= 512 << 10 && sharing.strips * 3 >= sharing.threads;
}

// Each worker clears one line of accumulators, which must not cost more than the terms do.
bool suits_short_lines(Host& host, const Picks& picks) {
  return picks.inner == 1 && picks.count <= kChunk && !picks.skip_empty &&
         picks.rows * workers_for(host, element_count(picks) * 16) <= 2 * element_count(picks);
}

void add_short_lines(Host& host, const Cube& terms, const Picks& picks, const Addend& into) {
  with_indices(picks.index, [&](const auto* index) {
    check_picks(host, picks, index);
    with_dtype(terms.dtype, [&]<class T>(T) { add_lines<T>(host, terms, picks, index, into); });
  });
}

void scatter_strips(Host& host, const Cube& grad, const Picks& picks, const Output& output) {
  IndexGuard guard(picks.rows);
  with_dtype(grad.dtype, [&]<class T>(T) {
    with_indices(picks.index, [&](const auto* index) {
      if (output.adds) check_picks(host, picks, index);
      add_strips<T>(host, grad, picks, index, {guard.check(), picks.skip_empty}, output);
    });
  });
  guard.raise_if_failed(host);
}

}  // namespace embedlab::cpu
