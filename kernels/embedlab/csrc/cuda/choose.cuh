// Assignments, maxima and minima.
//
// An assignment sorts its entries by target, and the last of each run is copied. A maximum is the same in any
// order, so each term swaps itself in atomically. It reads first, so few terms of a hot row write at all.
#pragma once

#include "cuda/sink.cuh"
#include "cuda/sort.cuh"

namespace embedlab::gpu {

template <class W, class Key>
EMBEDLAB_KERNEL void assign_last_kernel(Sorted<Key> sorted, Terms terms, Cells cells, Sink sink) {
  if (thread_number() >= cells.count) return;
  const auto [s, column] = cells[thread_number()];
  const Key key = sorted.keys.current[s];
  if (s + 1 < sorted.count && sorted.keys.current[s + 1] == key) return;
  const Matrix& rows = terms.grad;
  const W* const row =
      static_cast<const W*>(rows.data) + terms.source(sorted.order.current[s]) * rows.row_stride;
  sink.at<W>(int64_t(key))[column] = __ldg(row + column * rows.col_stride);
}

inline void assign_last(Host& host, const Cube& terms, const Picks& picks, const Addend& into) {
  const Transpose problem = transpose_of(terms, picks);
  const Sink sink{into, Divisor<uint64_t>(picks_rows(picks) ? 1 : picks.inner)};
  const Cells cells(problem.targets.entries, problem.terms.grad.cols);
  const auto assign = [&](auto key) {
    using Key = decltype(key);
    ZeroFill none;
    const Sorted<Key> sorted = sort_entries<Key>(host, problem.targets, none);
    with_word(terms.element_size, [&](auto word) {
      launch("assign_last", assign_last_kernel<decltype(word), Key>, grid_of(cells.count), sorted,
             problem.terms, cells, sink);
    });
  };
  if (needs_wide_keys(problem.targets)) assign(uint64_t{});
  else assign(uint32_t{});
}

struct Extremes {
  Cube terms;
  Picks picks;
  Senders senders;
  Addend into;
  Axes<uint64_t> axes;
  Divisor<uint64_t> head_width;
  bool least;
};

// With `resets`, it only gives each named element the value that every term beats.
template <class T>
EMBEDLAB_KERNEL void extremes_kernel(Extremes job, bool resets) {
  const Picks& picks = job.picks;
  if (thread_number() >= picks.outer * picks.count * picks.inner) return;
  const Point<uint64_t> point = job.axes[thread_number()];
  const int64_t o = point.outer, j = point.along, c = point.inner;
  const int64_t row = picks.index[o * picks.outer_stride + j * picks.along_stride + c * picks.inner_stride];
  const int64_t sender = job.senders[j];
  assert_indices(uint64_t(row) < uint64_t(picks.rows) &&
                 (!job.senders.rows.data || uint64_t(sender) < uint64_t(job.senders.bound)));
  T* const target = static_cast<T*>(job.into.data) + (o * picks.rows + row) * job.into.row_stride + c;
  if (resets) {
    *target = narrow<T>(job.least ? INFINITY : -INFINITY);
    return;
  }

  const Cube& terms = job.terms;
  const int64_t offset = o * terms.outer_stride + sender * terms.along_stride + c * terms.inner_stride;
  const Acc<T> term = clipped<T>(widen(static_cast<const T*>(terms.data)[offset]),
                                 job.senders.weight<T>(j, job.head_width.divide(c).quotient));
  // An element only ever moves one way, so a stale value can cause an extra turn but no lost term.
  using Bits = std::conditional_t<sizeof(T) == 8, unsigned long long,
                                  std::conditional_t<sizeof(T) == 4, unsigned, unsigned short>>;
  Bits* const word = reinterpret_cast<Bits*>(target);
  for (Bits seen = *word;;) {
    const Acc<T> old = widen(bit_cast<T>(seen));
    const Bits better = bit_cast<Bits>(narrow<T>(extreme(term, old, job.least)));
    if (better == seen || old != old) return;
    const Bits found = atomicCAS(word, seen, better);
    if (found == seen) return;
    seen = found;
  }
}

inline void keep_extremes(const Cube& terms, const Picks& picks, const Senders& senders, bool least,
                          bool include_self, const Addend& into) {
  const Extremes job{
      terms, picks, senders, into, {picks.count, picks.inner}, Divisor<uint64_t>(picks.inner / senders.heads),
      least};
  const Grid grid = grid_of(picks.outer * picks.count * picks.inner);
  with_dtype(terms.dtype, [&](auto zero) {
    if (!include_self) launch("extremes", extremes_kernel<decltype(zero)>, grid, job, true);
    launch("extremes", extremes_kernel<decltype(zero)>, grid, job, false);
  });
}

}  // namespace embedlab::gpu
