// Adds a few terms to each of some long lines, without accumulators the size of a line.
//
// One walk notes the position of each element's last term. A second one adds an element's only term straight
// into it. The terms of the few elements that are named again are summed first, at that last position.
#include "cpu/chunked_sums.h"
#include "cpu/safeguard.h"
#include "cpu/scatter.h"

namespace embedlab::cpu {
namespace {

// A line along the axis, with its strides.
template <class Element>
struct Line {
  Element* data;
  int64_t step;

  EMBEDLAB_INLINE Element& operator[](int64_t k) const { return data[k * step]; }
};

// `sums` has a slot for each term, and is left clear. `repeated` has room for as many positions, and `last`
// for one for each element. Neither needs clearing.
template <class T, class Index>
EMBEDLAB_INLINE void add_line(Line<const Index> index, Line<const T> terms, int64_t count, Line<T> to,
                              Acc<T> alpha, ChunkedSums<Acc<T>> sums, FewPosition* last,
                              FewPosition* repeated) {
  EMBEDLAB_UNROLL_BY(4)
  for (int64_t j = 0; j < count; ++j) last[index[j]] = FewPosition(j);

  FewPosition* end = repeated;
  EMBEDLAB_UNROLL_BY(2)
  for (int64_t j = 0; j < count; ++j) {
    const int64_t row = index[j], slot = last[row];
    if (__builtin_expect(((slot ^ j) | sums.counts()[j]) == 0, 1)) {
      to[row] = added(to[row], Acc<T>(0) + widen(terms[j]), alpha);
    } else {
      sums.add(slot, widen(terms[j]));
      *end = FewPosition(j);
      end += slot == j;
    }
  }
  sums.finish();
  for (; repeated != end; ++repeated) {
    T& element = to[index[*repeated]];
    element = added(element, std::exchange(sums.sums()[*repeated], 0), alpha);
    sums.counts()[*repeated] = 0;
  }
}

template <class T, class Index>
void add_lines(Host& host, const Cube& terms, const Picks& picks, const Index* index, const Addend& into) {
  using A = Acc<T>;
  const Strips strips(picks, strip_width(picks, sizeof(T)));
  const int workers =
      int(std::min<int64_t>(workers_for(host, element_count(picks) * 2 * kBytesPerPick), strips.count));
  Accumulators<A> all(host, workers, picks.count);
  const PerWorker<char> spills(host, workers, ChunkedSums<A>::spill_bytes(picks.count));
  const PerWorker<FewPosition> positions(host, workers, picks.count + picks.rows);

  for_workers(host, workers, [=, &all](int worker) {
    const ChunkedSums<A> sums = all.of(worker, spills[worker]);
    const auto add = [&](int64_t o, int64_t col, int64_t index_step, int64_t term_step,
                         int64_t stride) EMBEDLAB_LAMBDA {
      add_line<T, Index>(
          {index + o * picks.outer_stride + col * picks.inner_stride, index_step},
          {static_cast<const T*>(terms.data) + o * terms.outer_stride + col * terms.inner_stride, term_step},
          picks.count, {static_cast<T*>(into.data) + o * picks.rows * stride + col, stride}, A(into.alpha),
          sums, positions[worker] + picks.count, positions[worker]);
    };
    const bool unit =
        picks.inner == 1 && picks.along_stride == 1 && terms.along_stride == 1 && into.row_stride == 1;
    const int64_t stop = share(strips.count, worker + 1, workers);
    for (int64_t s = share(strips.count, worker, workers); s < stop; ++s) {
      if (unit) {
        add(s, 0, 1, 1, 1);
        continue;
      }
      const Strip strip = strips[s];
      for (int64_t col = strip.col; col < strip.col + strip.width; ++col)
        add(strip.outer, col, picks.along_stride, terms.along_stride, into.row_stride);
    }
  });
}

}  // namespace

void add_few(Host& host, const Cube& terms, const Picks& picks, const Addend& into) {
  check_picks(host, picks);
  host.stage("embedlab::reduce");
  with_indices(picks.index, [&](const auto* index) {
    with_dtype(terms.dtype, [&]<class T>(T) { add_lines<T>(host, terms, picks, index, into); });
  });
}

}  // namespace embedlab::cpu
