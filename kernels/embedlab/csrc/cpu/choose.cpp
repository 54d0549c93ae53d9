// Assignments, maxima and minima. Each element belongs to one worker, which meets its terms in source order.
//
// Workers share out the outer slices. Where those are too few, they also split the columns or, to assign
// whole rows, the rows: each then reads all the indices, and keeps those of its own blocks of rows. Maxima of
// whole rows, unless those are narrow, are sorted instead, so that a row stays in the cache while all its
// terms come.
#include <bit>

#include "cpu/kernels.h"
#include "cpu/memory.h"
#include "cpu/safeguard.h"
#include "cpu/scatter.h"

namespace embedlab::cpu {
namespace {

constexpr int64_t kListed = 512, kRowsAhead = 12, kSendersAhead = 48, kPrefetchedBytes = 512;
// Narrow rows go element by element while their columns times the threads are at most this.
constexpr int64_t kAssignedAsElements = 8, kComparedAsElements = 14;
constexpr int kComparedTogether = 4;
constexpr int64_t kTermsPerShare = 1024;  // of short lines, which are taken several at a time

struct Job {
  Cube terms;
  Picks picks;
  Senders senders;
  Addend into;
  bool by_rows;

  int64_t pick(int64_t o, int64_t j, int64_t c) const {
    return picks.index[o * picks.outer_stride + j * picks.along_stride + c * picks.inner_stride];
  }
  template <class T>
  const T* term_row(int64_t o, int64_t j) const {
    return static_cast<const T*>(terms.data) + o * terms.outer_stride + senders[j] * terms.along_stride;
  }
  template <class T>
  T* target_row(int64_t o, int64_t row) const {
    return static_cast<T*>(into.data) + (o * picks.rows + row) * into.row_stride;
  }
};

// Part `part` of `parts` of the outer slices from `first` to `stop`. `parts` is a power of two.
struct Share {
  int64_t first, stop, part, parts;
  int block_bits;
  IndexGuard::Check check;

  bool owns(int64_t row) const { return (row >> block_bits & (parts - 1)) == part; }
};

// Calls visit(target, term, j) on the elements of a share's columns.
template <class T, class Visit>
EMBEDLAB_INLINE void for_elements(const Job& job, Share mine, Visit visit) {
  const Picks picks = job.picks;  // copies that the stores below cannot alias
  const Cube terms = job.terms;
  const int64_t row_stride = job.into.row_stride;
  const Senders senders = job.senders;
  T* const into = static_cast<T*>(job.into.data);
  with_indices(picks.index, [&](const auto* all) EMBEDLAB_LAMBDA {
    const auto along = [&](int64_t index_step, int64_t term_step, int64_t stride) EMBEDLAB_LAMBDA {
      for (int64_t o = mine.first; o < mine.stop; ++o) {
        const auto* const index = all + o * picks.outer_stride;
        const T* const line = static_cast<const T*>(terms.data) + o * terms.outer_stride;
        T* const targets = into + o * picks.rows * stride;
        EMBEDLAB_UNROLL_BY(4)
        for (int64_t j = 0; j < picks.count; ++j)
          visit(targets[mine.check(index[j * index_step]) * stride], line[j * term_step], j);
      }
    };
    if (picks.inner == 1 && !senders.rows.data) {
      const bool unit = picks.along_stride == 1 && terms.along_stride == 1 && row_stride == 1;
      return unit ? along(1, 1, 1) : along(picks.along_stride, terms.along_stride, row_stride);
    }
    const int64_t first = share(picks.inner, mine.part, mine.parts),
                  stop = share(picks.inner, mine.part + 1, mine.parts);
    for (int64_t o = mine.first; o < mine.stop; ++o) {
      const auto* const index = all + o * picks.outer_stride;
      T* const targets = into + o * picks.rows * row_stride;
      for (int64_t j = 0; j < picks.count; ++j) {
        const T* const row =
            static_cast<const T*>(terms.data) + o * terms.outer_stride + senders[j] * terms.along_stride;
        for (int64_t c = first; c < stop; ++c) {
          const int64_t named = mine.check(index[j * picks.along_stride + c * picks.inner_stride]);
          visit(targets[named * row_stride + c], row[c * terms.inner_stride], j);
        }
      }
    }
  });
}

template <class T>
void assign_rows(const Job job, int64_t o, Share mine) {
  const int64_t cols = job.picks.inner, stride = job.terms.inner_stride,
                bytes = std::min<int64_t>(cols * sizeof(T), kPrefetchedBytes);
  T* targets[kListed];
  const T* terms[kListed];
  for (int64_t begin = 0; begin < job.picks.count; begin += kListed) {
    int64_t count = 0;
    for (int64_t j = begin; j < std::min(begin + kListed, job.picks.count); ++j) {
      const int64_t row = mine.check(job.pick(o, j, 0));
      targets[count] = job.target_row<T>(o, row);
      terms[count] = job.term_row<T>(o, j);
      count += mine.owns(row);
    }
    for (int64_t k = 0; k < count; ++k) {
      prefetch_span(targets[std::min(k + kRowsAhead, count - 1)], bytes);
      if (stride == 1) std::copy_n(terms[k], cols, targets[k]);
      else if (stride == 0) std::fill_n(targets[k], cols, *terms[k]);
      else
        for (int64_t c = 0; c < cols; ++c) targets[k][c] = terms[k][c * stride];
    }
  }
}

// `extreme` of common/edges.h. A single value goes through a vector too, which spares a branch on its value.
template <class Value>
EMBEDLAB_INLINE Value extreme_lanes(Value a, Value b, bool least) {
  if constexpr (std::is_arithmetic_v<Value>) {
    using Wide = Vector<Value, 16 / sizeof(Value)>;
    return extreme_lanes(Wide{a}, Wide{b}, least)[0];
  } else {
    using Bits = decltype(a == b);
    const Value tied = Value(least ? Bits(a) | Bits(b) : Bits(a) & Bits(b));
    return a == b ? tied : (least ? a < b : a > b) | (a != a) ? a : b;
  }
}

// The same on two stored values, as integers. Those are in the same order, unless both are negative.
template <bool Least, class T>
EMBEDLAB_INLINE T extreme_stored(T a, T b) {
  using Bits =
      std::conditional_t<sizeof(T) == 2, int16_t, std::conditional_t<sizeof(T) == 4, int32_t, int64_t>>;
  if (__builtin_expect(__builtin_isunordered(widen(a), widen(b)), 0))
    return narrow<T>(extreme_lanes(widen(a), widen(b), Least));
  using Wide = Vector<Bits, 16 / sizeof(T)>;
  const Wide x{bit_cast<Bits>(a)}, y{bit_cast<Bits>(b)};
  const Wide low = x < y ? x : y, high = x > y ? x : y;
  return bit_cast<T>((high < 0 ? (Least ? high : low) : (Least ? low : high))[0]);
}

template <class T, bool Least>
void keep_extreme_elements(const Job& job, Share mine, bool include_self) {
  if (!include_self)
    for_elements<T>(job, mine,
                    [](T& to, const T&, int64_t) { to = narrow<T>(Least ? INFINITY : -INFINITY); });
  if (!job.senders.weights)
    return for_elements<T>(job, mine,
                           [](T& to, const T& term, int64_t) { to = extreme_stored<Least>(term, to); });
  for_elements<T>(job, mine, [senders = job.senders](T& to, const T& term, int64_t j) {
    to = narrow<T>(extreme_lanes(clipped<T>(widen(term), senders.weight<T>(j, 0)), widen(to), Least));
  });
}

// `Plain` terms have contiguous columns and no weights. A few terms are compared before the row is stored.
template <class T, class Lanes, bool Least, bool Plain>
void keep_extreme_run(const Job& shared, const Sorted sorted, bool include_self, int64_t begin, int64_t end) {
  const Job job = shared;  // a copy that the stores below cannot alias
  const Senders& senders = job.senders;
  const int64_t heads = Plain ? 1 : senders.heads, cols = job.picks.inner / heads,
                stride = Plain ? 1 : job.terms.inner_stride,
                bytes = std::min<int64_t>(job.picks.inner * sizeof(T), kPrefetchedBytes);
  const auto entry = [&](int64_t p) { return sorted.payload(std::min(p, sorted.count - 1)); };
  const auto term_row = [&](int64_t i) {
    return job.picks.outer == 1 ? job.term_row<T>(0, i)
                                : job.term_row<T>(i / job.picks.count, i % job.picks.count);
  };
  T* const target = job.target_row<T>(0, sorted.key(begin));
  const auto take = [&]<int Count>(int64_t p, std::integral_constant<int, Count>) EMBEDLAB_LAMBDA {
    const T* rows[Count];
    EMBEDLAB_UNROLL
    for (int k = 0; k < Count; ++k) {
      if (senders.rows.data)
        prefetch(uintptr_t(senders.rows.data) + entry(p + k + kSendersAhead) * (senders.rows.wide ? 8 : 4));
      prefetch_span(term_row(entry(p + k + kRowsAhead)), bytes);
      rows[k] = term_row(entry(p + k));
    }
    const bool first = p == begin && !include_self;
    for (int64_t head = 0; head < heads; ++head) {
      const Acc<T> weight = Plain ? 1 : senders.weight<T>(entry(p), head);
      T* const to = target + head * cols;
      for (int64_t c = 0; c < cols; c += Lanes::kWidth) {
        const int64_t col = std::min(c, cols - Lanes::kWidth);
        const auto term = [&](int k) EMBEDLAB_LAMBDA {
          return RowView<T>{rows[k] + head * cols * stride, stride, weight}.template load<Lanes>(col);
        };
        auto value = term(0);
        EMBEDLAB_UNROLL
        for (int k = 1; k < Count; ++k) value = extreme_lanes(term(k), value, Least);
        Lanes::store(to + col, first ? value : extreme_lanes(value, Lanes::load(to + col), Least));
      }
    }
  };
  int64_t p = begin;
  if constexpr (Plain) {
    for (; p + kComparedTogether <= end; p += kComparedTogether)
      take(p, std::integral_constant<int, kComparedTogether>{});
  }
  for (; p < end; ++p) take(p, std::integral_constant<int, 1>{});
}

template <class T, bool Least>
void keep_extreme_rows(Host& host, const Job& job, bool include_self) {
  const Sorted sorted = sort_rows(host, job.picks);
  host.stage("embedlab::choose");
  const int64_t cols = job.picks.inner / job.senders.heads;
  const bool plain = !job.senders.weights && job.terms.inner_stride == 1;
  auto keep = keep_extreme_run<T, HalfSimd<T>, Least, true>;
  if (!plain || cols < HalfSimd<T>::kWidth || cols >= Simd<T>::kWidth) {
    with_lanes<T>(cols, [&]<class Lanes>(Lanes) {
      keep = plain ? keep_extreme_run<T, Lanes, Least, true> : keep_extreme_run<T, Lanes, Least, false>;
    });
  }
  for_runs(host, sorted, std::max<int64_t>(job.picks.inner * sizeof(T), kLine),
           [&](int64_t, int64_t begin, int64_t end) { keep(job, sorted, include_self, begin, end); });
}

// Calls body(share) in parallel.
template <class Body>
void for_shares(Host& host, const Job& job, Body body) {
  const Picks& picks = job.picks;
  Safeguard safeguard(host, picks, job.into, job.terms.element_size);
  host.stage("embedlab::choose");
  const int64_t size = job.terms.element_size, row_bytes = picks.inner * size;
  const int threads = workers_for(host, element_count(picks) * (job.by_rows ? size : kBytesPerPick));
  // Reading all the indices must stay a small part of a worker's time. A block is a page where it can be, or
  // a core's prefetcher would keep taking lines from its neighbour.
  const int64_t most_parts = row_bytes / (job.by_rows ? 8 : kLine);
  const int64_t parts =
      std::bit_floor<uint64_t>(std::max<int64_t>(std::min(ceil_div(threads, picks.outer), most_parts), 1));
  const int block_bits = bits_for(std::min(kPage / row_bytes, picks.rows / (4 * parts)));
  const int64_t slices = std::max<int64_t>(kTermsPerShare / (picks.count * picks.inner), 1),
                shares = ceil_div(picks.outer, slices) * parts;
  const int workers = int(std::min<int64_t>(threads, shares));
  for_workers(host, workers, [&, check = safeguard.check().check](int worker) {
    const int64_t stop = share(shares, worker + 1, workers);
    for (int64_t s = share(shares, worker, workers); s < stop; ++s) {
      const int64_t first = s / parts * slices;
      body(Share{first, std::min(first + slices, picks.outer), s % parts, parts, block_bits, check});
    }
  });
  safeguard.raise_if_failed(host);
}

template <class T, bool Least>
void keep_extremes(Host& host, const Job& job, bool include_self) {
  if (job.by_rows) return keep_extreme_rows<T, Least>(host, job, include_self);
  for_shares(host, job, [&](Share mine) { keep_extreme_elements<T, Least>(job, mine, include_self); });
}

}  // namespace

void Kernels::choose(Host& host, const Cube& terms, const Picks& picks, const Senders& senders, Choice choice,
                     bool include_self, const Addend& into) const {
  if (element_count(picks) == 0) return;
  if (senders.rows.data) check_indices(host, {senders.rows, picks.count, senders.bound, -1});
  const int threads = workers_for(host, element_count(picks) * kBytesPerPick);
  const bool is_narrow =
      senders.heads == 1 &&
      picks.inner * threads <= (choice == Choice::last ? kAssignedAsElements : kComparedAsElements);
  const Job job{terms, picks, senders, into, picks.inner > 1 && picks.inner_stride == 0 && !is_narrow};
  if (choice == Choice::last) {
    return with_size(terms.element_size, [&]<class T>(T) {
      for_shares(host, job, [&](Share mine) {
        if (!job.by_rows) return for_elements<T>(job, mine, [](T& to, const T& term, int64_t) { to = term; });
        for (int64_t o = mine.first; o < mine.stop; ++o) assign_rows<T>(job, o, mine);
      });
    });
  }
  with_dtype(terms.dtype, [&]<class T>(T) {
    (choice == Choice::least ? keep_extremes<T, true> : keep_extremes<T, false>)(host, job, include_self);
  });
}

}  // namespace embedlab::cpu
