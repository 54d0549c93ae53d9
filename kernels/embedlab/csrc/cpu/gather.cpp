// The elementwise gather. What it does depends on where the random reads fall: within a line of the source,
// across its rows, or on whole rows.
#include "cpu/copy_rows.h"
#include "cpu/kernels.h"
#include "cpu/picks.h"

namespace embedlab::cpu {
namespace {

struct PickedRows {
  Cube source;
  Picks picks;
  PickCheck check;

  EMBEDLAB_INLINE uintptr_t locate(int64_t i, int64_t row) const {
    const uint64_t offset =
        row_offset(picks, i, source.outer_stride, 0) + uint64_t(row) * source.along_stride;
    return uintptr_t(source.data) + offset * source.element_size;
  }
  EMBEDLAB_INLINE uintptr_t address(int64_t i) const { return locate(i, row_pick(picks, i)); }
  EMBEDLAB_INLINE const char* at(int64_t i) const {
    const int64_t row = check(row_pick(picks, i));
    return row < 0 ? nullptr : reinterpret_cast<const char*>(locate(i, row));
  }
};

// to[k] = from[index[k * index_stride] * along + k * across], for k below `count`.
template <class Element, class Index>
EMBEDLAB_INLINE void gather_run(Element* __restrict to, const Element* from, const Index* index,
                                int64_t count, int64_t index_stride, int64_t along, int64_t across,
                                PickCheck check) {
  EMBEDLAB_UNROLL_BY(4)
  for (int64_t k = 0; k < count; ++k) {
    const int64_t row = check(index[k * index_stride]);
    to[k] = __builtin_expect(row < 0, 0) ? Element{} : from[row * along + k * across];
  }
}

// One pick from each line, as when a loss takes each token's target. A short loop keeps many misses in
// flight.
template <class Element, class Index>
void gather_column(Host& host, const Cube& source, const Picks& picks, const Index* index, PickCheck check,
                   Element* out) {
  for_ranges(host, picks.outer, kLine, [=](int64_t begin, int64_t end) {
    gather_run(out + begin, static_cast<const Element*>(source.data) + begin * source.outer_stride,
               index + begin * picks.outer_stride, end - begin, picks.outer_stride, source.along_stride,
               source.outer_stride, check);
  });
}

constexpr int64_t kLineStep = 64;  // picks from a line, between its prefetches

// Fewer picks than that, from contiguous lines. Nothing is paid for each line but its loop.
template <class Element, class Index>
void gather_short_lines(Host& host, const Cube& source, const Picks& picks, const Index* index,
                        PickCheck check, Element* out) {
  const int64_t line_bytes = std::min<int64_t>(picks.rows * sizeof(Element), picks.count * kLine);
  for_ranges(host, picks.outer, picks.count * 16 + line_bytes, [=](int64_t begin, int64_t end) {
    const int64_t count = picks.count, from_step = source.outer_stride, index_step = picks.outer_stride;
    const PickCheck row_of = check;  // copies that the stores below cannot alias
    const Element* from = static_cast<const Element*>(source.data) + begin * from_step;
    const Index* at = index + begin * index_step;
    for (Element *to = out + begin * count, *stop = out + end * count; to < stop; to += count) {
      int64_t k = 0;
      for (; k + 4 <= count; k += 4) gather_run(to + k, from, at + k, 4, 1, 1, 0, row_of);
      if (count & 2) gather_run(to + k, from, at + k, 2, 1, 1, 0, row_of), k += 2;
      if (count & 1) gather_run(to + k, from, at + k, 1, 1, 1, 0, row_of);
      from += from_step, at += index_step;
    }
  });
}

// With one inner element, each outer slice reads from one line of the source.
template <class Element, class Index>
void gather_lines(Host& host, const Cube& source, const Picks& shared, const Index* index, PickCheck check,
                  Element* out) {
  for_ranges(
      host, shared.outer * shared.count, shared.count < 16 ? kLine : 16,
      [&, picks = shared, source, check](int64_t begin, int64_t end) {
        const bool unit = picks.along_stride == 1 && source.along_stride == 1;
        // A line that most picks will touch is cheaper to stream in ahead than to miss on piecemeal.
        const int64_t line_bytes = picks.rows * sizeof(Element);
        const bool dense = unit && line_bytes <= 128 << 10 && line_bytes <= picks.count * kLine / 2;
        const int64_t step_bytes = ceil_div(line_bytes, ceil_div(picks.count, kLineStep));

        for (int64_t o = begin / picks.count, j = begin % picks.count; begin < end; ++o, j = 0) {
          const Element* from = static_cast<const Element*>(source.data) + o * source.outer_stride;
          const Index* at = index + o * picks.outer_stride + j * picks.along_stride;
          const int64_t count = std::min(picks.count - j, end - begin);
          if (dense) {
            uintptr_t coming = uintptr_t(from) + source.outer_stride * sizeof(Element);
            for (int64_t k = 0; k < count; k += kLineStep, coming += step_bytes) {
              prefetch_span(coming, step_bytes);
              prefetch_span(uintptr_t(at + k) + 2048, kLineStep * sizeof(Index));
              gather_run(out + begin + k, from, at + k, std::min(kLineStep, count - k), 1, 1, 0, check);
            }
          } else if (unit) {
            gather_run(out + begin, from, at, count, 1, 1, 0, check);
          } else {
            gather_run(out + begin, from, at, count, picks.along_stride, source.along_stride, 0, check);
          }
          begin += count;
        }
      });
}

template <class Element, class Index>
void gather_across(Host& host, const Cube& source, const Picks& shared, const Index* index, PickCheck check,
                   Element* out) {
  for_ranges(host, shared.outer * shared.count, shared.inner * 16,
             [&, picks = shared, source, check](int64_t begin, int64_t end) {
               for (int64_t i = begin; i < end; ++i) {
                 gather_run(
                     out + i * picks.inner,
                     static_cast<const Element*>(source.data) + row_offset(picks, i, source.outer_stride, 0),
                     index + row_offset(picks, i, picks.outer_stride, picks.along_stride), picks.inner,
                     picks.inner_stride, source.along_stride, source.inner_stride, check);
               }
             });
}

// Reads that jump across a large source's rows each miss the cache. A strip one line wide, packed, does not.
template <class Element, class Index>
void gather_strips(Host& host, const Cube& source, const Picks& shared, const Index* index, PickCheck check,
                   Element* out) {
  constexpr int64_t kWidth = kLine / sizeof(Element), kAhead = 16;
  const Strips strips(shared, kWidth);
  const int workers = int(std::min<int64_t>(workers_for(host, element_count(shared) * 16), strips.count));
  const PerWorker<Element> buffers(host, workers, shared.rows * kWidth);
  const bool streaming =
      worth_streaming(element_count(shared) * sizeof(Element) * 4) && shared.inner % kWidth == 0;

  for_tasks(host, workers, strips.count, [&, picks = shared, source, check](int64_t s, int worker) {
    const Strip strip = strips[s];
    Element* const packed = buffers[worker];
    const Element* from =
        static_cast<const Element*>(source.data) + strip.outer * source.outer_stride + strip.col;
    for (int64_t row = 0; row < picks.rows; ++row, from += source.along_stride) {
      prefetch(uintptr_t(from) + kAhead * source.along_stride * sizeof(Element));
      if (strip.width == kWidth) memcpy(packed + row * kWidth, from, kLine);
      else memcpy(packed + row * kWidth, from, strip.width * sizeof(Element));
    }
    const Index* at = index + strip.outer * picks.outer_stride + strip.col;
    Element* to = out + strip.outer * picks.count * picks.inner + strip.col;
    for (int64_t j = 0; j < picks.count; ++j, at += picks.along_stride, to += picks.inner) {
      prefetch_span(uintptr_t(at) + kAhead * picks.along_stride * sizeof(Index), kWidth * sizeof(Index));
      if (!streaming) {
        gather_run(to, packed, at, strip.width, 1, kWidth, 1, check);
        continue;
      }
      alignas(kLine) Element line[kWidth];
      gather_run(line, packed, at, kWidth, 1, kWidth, 1, check);
      write(to, read<Block>(line), true);
      write(to + kWidth / 2, read<Block>(line + kWidth / 2), true);
    }
  });
}

bool worth_packing(const Cube& source, const Picks& picks) {
  return source.inner_stride == 1 && picks.inner_stride == 1 &&
         picks.inner * source.element_size >= 2 * kLine &&
         picks.rows * picks.inner * source.element_size > 512 << 10 && picks.rows * kLine <= 4 << 20 &&
         picks.count * 4 >= picks.rows;
}

}  // namespace

void Kernels::gather(Host& host, const Cube& source, const Picks& picks, void* out) const {
  if (element_count(picks) == 0) return;
  if (const auto entries = as_entries(picks); entries && picks_rows(picks, source))
    return lookup(host, as_rows(source, picks.rows, picks.inner), *entries, out);
  IndexGuard guard(picks.rows);
  const PickCheck check{guard.check(), picks.skip_empty};
  if (picks_rows(picks, source)) {
    copy_rows(host, PickedRows{source, picks, check}, picks.outer * picks.count,
              picks.inner * source.element_size, picks.outer * picks.rows, out);
  } else {
    host.stage("embedlab::pick");
    with_size(source.element_size, [&]<class Element>(Element) {
      with_indices(picks.index, [&](const auto* index) {
        Element* const to = static_cast<Element*>(out);
        if (picks.inner == 1 && picks.count == 1) gather_column(host, source, picks, index, check, to);
        else if (picks.inner == 1 && picks.count < kLineStep && picks.along_stride == 1 &&
                 source.along_stride == 1)
          gather_short_lines(host, source, picks, index, check, to);
        else if (picks.inner == 1) gather_lines(host, source, picks, index, check, to);
        else if (worth_packing(source, picks)) gather_strips(host, source, picks, index, check, to);
        else gather_across(host, source, picks, index, check, to);
      });
    });
  }
  guard.raise_if_failed(host);
}

}  // namespace embedlab::cpu
