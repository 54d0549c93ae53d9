// Assignments, maxima and minima. They need no sort: each element belongs to one worker, which meets its
// terms in source order.
//
// Workers share out the outer slices. Where those are too few, they also split the columns or, if the index
// names whole rows, the rows: each then reads all the indices, and keeps those of its own rows.
#include <bit>
#include <utility>

#include "cpu/kernels.h"
#include "cpu/memory.h"
#include "cpu/scatter.h"

namespace embedlab::cpu {
namespace {

constexpr int64_t kListed = 512, kRowsAhead = 12, kPrefetchedBytes = 512;

struct Job {
  Cube terms;
  Picks picks;
  Senders senders;
  Addend into;

  bool names_rows() const { return picks.inner > 1 && picks.inner_stride == 0; }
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

// Part `part` of `parts` of the outer slice `o`. `parts` is a power of two.
struct Share {
  int64_t o, part, parts;
};

// Calls visit(target, term, j) on the elements of a share's columns.
template <class T, class Visit>
void for_elements(const Job job, Share mine, Visit visit) {
  const int64_t first = share(job.picks.inner, mine.part, mine.parts),
                stop = share(job.picks.inner, mine.part + 1, mine.parts);
  T* const targets = job.target_row<T>(mine.o, 0);
  const T* const terms = static_cast<const T*>(job.terms.data) + mine.o * job.terms.outer_stride;
  if (job.picks.inner == 1 && !job.senders.rows.data) {
    for (int64_t j = 0; j < job.picks.count; ++j)
      visit(targets[job.pick(mine.o, j, 0) * job.into.row_stride], terms[j * job.terms.along_stride], j);
    return;
  }
  for (int64_t j = 0; j < job.picks.count; ++j) {
    const T* const row = job.term_row<T>(mine.o, j);
    for (int64_t c = first; c < stop; ++c)
      visit(targets[job.pick(mine.o, j, c) * job.into.row_stride + c], row[c * job.terms.inner_stride], j);
  }
}

// Calls visit(target row, term row, j, row) on the picks of a share's rows, with the rows to come prefetched.
template <class T, class Visit>
void for_rows(const Job job, Share mine, Visit visit) {
  const int64_t bytes = std::min<int64_t>(job.picks.inner * sizeof(T), kPrefetchedBytes);
  int64_t own[kListed];
  for (int64_t begin = 0; begin < job.picks.count; begin += kListed) {
    int64_t count = 0;
    for (int64_t j = begin; j < std::min(begin + kListed, job.picks.count); ++j) {
      own[count] = j;
      count += (job.pick(mine.o, j, 0) & (mine.parts - 1)) == mine.part;
    }
    for (int64_t k = -kRowsAhead; k < count; ++k) {
      if (k + kRowsAhead < count) {
        const int64_t j = own[k + kRowsAhead];
        prefetch_span(job.target_row<T>(mine.o, job.pick(mine.o, j, 0)), bytes);
        if (job.senders.rows.data) prefetch_span(job.term_row<T>(mine.o, j), bytes);
      }
      if (k < 0) continue;
      const int64_t j = own[k], row = job.pick(mine.o, j, 0);
      visit(job.target_row<T>(mine.o, row), job.term_row<T>(mine.o, j), j, row);
    }
  }
}

template <class T>
void assign(const Job& job, Share mine) {
  if (!job.names_rows()) return for_elements<T>(job, mine, [](T& to, const T& term, int64_t) { to = term; });
  const int64_t cols = job.picks.inner, stride = job.terms.inner_stride;
  for_rows<T>(job, mine, [=](T* to, const T* from, int64_t, int64_t) {
    if (stride == 1) std::copy_n(from, cols, to);
    else if (stride == 0) std::fill_n(to, cols, *from);
    else
      for (int64_t c = 0; c < cols; ++c) to[c] = from[c * stride];
  });
}

// `extreme` of common/edges.h, for vectors too.
template <class Value>
EMBEDLAB_INLINE Value extreme_lanes(Value a, Value b, bool least) {
  if constexpr (std::is_arithmetic_v<Value>) {
    return extreme(a, b, least);
  } else {
    using Bits = decltype(a == b);
    const Value tied = Value(least ? Bits(a) | Bits(b) : Bits(a) & Bits(b));
    return a == b ? tied : (least ? a < b : a > b) | (a != a) ? a : b;
  }
}

template <class T, bool Least>
void keep_extreme_elements(const Job& job, Share mine, bool include_self) {
  if (!include_self)
    for_elements<T>(job, mine,
                    [](T& to, const T&, int64_t) { to = narrow<T>(Least ? INFINITY : -INFINITY); });
  for_elements<T>(job, mine, [senders = job.senders](T& to, const T& term, int64_t j) {
    to = narrow<T>(extreme(clipped<T>(widen(term), senders.weight<T>(j, 0)), widen(to), Least));
  });
}

// `met` has a flag for each of the share's rows. Only those that are named are touched.
template <class T, class Lanes, bool Least>
void keep_extreme_rows(const Job& job, Share mine, bool include_self, bool* met) {
  const int shift = std::countr_zero(uint64_t(mine.parts));
  for (int64_t j = 0; j < job.picks.count; ++j) met[job.pick(mine.o, j, 0) >> shift] = include_self;
  const Senders senders = job.senders;
  const int64_t cols = job.picks.inner / senders.heads, stride = job.terms.inner_stride;
  for_rows<T>(job, mine, [=](T* to, const T* from, int64_t j, int64_t row) EMBEDLAB_LAMBDA {
    // The first term meets itself in place of the old value.
    const bool first = !std::exchange(met[row >> shift], true);
    for (int64_t head = 0; head < senders.heads; ++head, to += cols, from += cols * stride) {
      const RowView<T> term{from, stride, senders.weight<T>(j, head)};
      for (int64_t c = 0; c < cols; c += Lanes::kWidth) {
        const int64_t col = std::min(c, cols - Lanes::kWidth);
        const auto value = term.template load<Lanes>(col);
        Lanes::store(to + col, first ? value : extreme_lanes(value, Lanes::load(to + col), Least));
      }
    }
  });
}

template <class T, bool Least>
void keep_extremes(const Job& job, Share mine, bool include_self, bool* met) {
  if (!job.names_rows()) return keep_extreme_elements<T, Least>(job, mine, include_self);
  with_lanes<T>(job.picks.inner / job.senders.heads, [&]<class Lanes>(Lanes) {
    keep_extreme_rows<T, Lanes, Least>(job, mine, include_self, met);
  });
}

}  // namespace

void Kernels::choose(Host& host, const Cube& terms, const Picks& picks, const Senders& senders, Choice choice,
                     bool include_self, const Addend& into) const {
  if (element_count(picks) == 0) return;
  check_picks(host, picks);
  if (senders.rows.data) check_indices(host, {senders.rows, picks.count, senders.bound, -1});
  host.stage("embedlab::choose");
  const Job job{terms, picks, senders, into};
  const int64_t row_bytes = picks.inner * terms.element_size;
  int workers =
      workers_for(host, element_count(picks) * (job.names_rows() ? terms.element_size : kBytesPerPick));
  // Two workers must not take turns on one cache line, and reading all indices must stay a small part.
  const int64_t most_parts = job.names_rows() ? row_bytes / kLine * 2 : row_bytes / kLine;
  const int64_t parts =
      std::bit_floor<uint64_t>(std::max<int64_t>(std::min(ceil_div(workers, picks.outer), most_parts), 1));
  const int64_t shares = picks.outer * parts;
  workers = int(std::min<int64_t>(workers, shares));
  const bool flags_rows = choice != Choice::last && job.names_rows();
  const PerWorker<bool> met(host, workers, flags_rows ? ceil_div(picks.rows, parts) : 0);

  const auto for_shares = [&](auto body) {
    for_workers(host, workers, [&](int worker) {
      for (int64_t s = share(shares, worker, workers); s < share(shares, worker + 1, workers); ++s)
        body(Share{s / parts, s % parts, parts}, met[worker]);
    });
  };
  if (choice == Choice::last) {
    return with_size(terms.element_size,
                     [&]<class T>(T) { for_shares([&](Share mine, bool*) { assign<T>(job, mine); }); });
  }
  with_dtype(terms.dtype, [&]<class T>(T) {
    const auto keep = choice == Choice::least ? keep_extremes<T, true> : keep_extremes<T, false>;
    for_shares([&](Share mine, bool* flags) { keep(job, mine, include_self, flags); });
  });
}

}  // namespace embedlab::cpu
