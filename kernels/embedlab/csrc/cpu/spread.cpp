// The deterministic backward: sort the lookups by row, then write each output row once, zeros included.
//
// The sort leaves a run of words for each row that has terms, in source order. A task takes a stretch of the
// runs, and hands them to `sum_segments` in batches, each run with the row that its sum goes to. Where the
// output is fresh, the task also fills the rows between its runs: with zeros, or with the old values of an
// add.
#include "cpu/spread.h"

#include <utility>

#include "cpu/kernels.h"
#include "cpu/segments.h"

namespace embedlab::cpu {
namespace {

// Values in the accumulation dtype: one for each bag, or with `by_position` one for each sorted word.
struct Weights {
  const void* values = nullptr;
  bool by_position = false;
};

// A word's payload is the gradient's row.
class GradTerms final : public Terms {
 public:
  GradTerms(const Matrix& grad, const Sorted& sorted, Weights weights = {})
      : Terms(grad, sorted.count), sorted_(sorted), weights_(weights) {
    weighted = weights.values;
  }

  void list(int64_t begin, int64_t end, const Listing& into) const override {
    locate_rows(source, sorted_.words + begin, end - begin, (uint64_t(1) << sorted_.shift) - 1, source.rows,
                into.rows);
    if (!weighted) return;
    if (source.dtype == Dtype::float64) list_weights(begin, end, static_cast<double*>(into.weights));
    else list_weights(begin, end, static_cast<float*>(into.weights));
  }

 private:
  template <class A>
  void list_weights(int64_t begin, int64_t end, A* to) const {
    const A* const values = static_cast<const A*>(weights_.values);
    if (weights_.by_position) return void(std::copy(values + begin, values + end, to));
    for (const Sorted sorted = sorted_; begin < end; ++begin) *to++ = values[sorted.payload(begin)];
  }

  Sorted sorted_;
  Weights weights_;
};

// For output rows that need a prefetch. Of a long one the hardware follows the rest.
constexpr int64_t kRunsAhead = 8, kPrefetchedBytes = 512;

Span run_around(const Sorted& sorted, int64_t p) {
  return {sorted.lower_bound(sorted.key(p)), sorted.lower_bound(sorted.key(p) + 1)};
}

// Calls visit(bounds, count) on the runs between two positions, a batch of them at a time. Where a run ends
// is unpredictable, so every position is written and only those that start one are kept.
template <class Visit>
EMBEDLAB_INLINE void for_run_batches(const Sorted sorted, int64_t p, int64_t stop, Visit visit) {
  constexpr int64_t kStep = 16;
  int64_t bounds[kBatchSegments + 1];
  while (p < stop) {
    int64_t count = 0;
    bounds[count++] = p++;
    for (; p < stop && count + kStep <= kBatchSegments; p += kStep) {
      const int64_t end = std::min(p + kStep, stop);
      int64_t key = sorted.key(p - 1);
      if (sorted.key(end - 1) == key) continue;
      for (int64_t at = p; at < end; ++at) {
        bounds[count] = at;
        count += std::exchange(key, sorted.key(at)) != sorted.key(at);
      }
    }
    bounds[count] = p = sorted.run_end(bounds[count - 1]);
    visit(bounds, count);
  }
}

// The divisors of a batch's runs, if it has any.
EMBEDLAB_INLINE const int64_t* list_divisors(Mean mean, const int64_t* bounds, int64_t count,
                                             int64_t* divisors) {
  if (mean == Mean::none) return nullptr;
  for (int64_t k = 0; k < count; ++k) divisors[k] = bounds[k + 1] - bounds[k] + (mean == Mean::with_old);
  return divisors;
}

// Every row of a fresh output.
struct RunSegments final : Segments {
  Sorted sorted;
  int64_t tasks, rows, row_bytes, stride_bytes;
  Mean mean;
  char* out;
  const char* old = nullptr;  // fills the rows without terms, in place of zeros
  // A coalesced result has a row for each run only, and lists their keys. Both are null for a dense one.
  const int64_t* ranks = nullptr;
  int64_t* keys = nullptr;

  Span around(int64_t p) const override { return run_around(sorted, p); }

  // Dense tasks share terms and output rows equally.
  int64_t first_row(int64_t task) const {
    const int64_t cost = share(sorted.count + rows, task, tasks);
    return first_where(0, rows, [&](int64_t row) { return sorted.lower_bound(row) + row >= cost; });
  }

  void walk(int64_t task, const Visit& visit) const override {
    const RunSegments self = *this;
    const bool streaming = worth_streaming(rows * row_bytes);
    // Rows that are not whole lines lie among streamed zeros, where no hardware prefetch finds them.
    const bool fetches = !ranks && streaming && row_bytes % kLine != 0;
    int64_t next = ranks ? ranks[task] : first_row(task);
    const int64_t end_row = ranks ? 0 : first_row(task + 1);
    const int64_t first = ranks ? sorted.run_near(task, tasks) : sorted.lower_bound(next);
    const int64_t stop = ranks ? sorted.run_near(task + 1, tasks) : sorted.lower_bound(end_row);
    const auto fill_up_to = [&](int64_t row) EMBEDLAB_LAMBDA {
      for (; self.stride_bytes != self.row_bytes && next < row; ++next)
        zero(self.out + next * self.stride_bytes, self.row_bytes, false);
      if (const int64_t at = next * self.row_bytes, bytes = (row - next) * self.row_bytes; row > next) {
        if (!self.old) zero(self.out + at, bytes, streaming);
        else if (streaming) stream(self.out + at, self.old + at, bytes);
        else memcpy(self.out + at, self.old + at, bytes);
      }
      next = row;
    };
    for_run_batches(sorted, first, stop, [&](const int64_t* bounds, int64_t count) EMBEDLAB_LAMBDA {
      char* rows[kBatchSegments];
      int64_t divisors[kBatchSegments];
      const auto fetch = [&](int64_t k) EMBEDLAB_LAMBDA {
        const char* const row = self.out + self.sorted.key(bounds[k]) * self.stride_bytes;
        prefetch_span(row, std::min(self.row_bytes, kPrefetchedBytes)), prefetch(row + self.row_bytes - 1);
      };
      for (int64_t k = 0; fetches && k < std::min(kRunsAhead, count); ++k) fetch(k);
      for (int64_t k = 0; k < count; ++k, ++next) {
        if (fetches && k + kRunsAhead < count) fetch(k + kRunsAhead);
        if (self.ranks) self.keys[next] = self.sorted.key(bounds[k]);
        else fill_up_to(self.sorted.key(bounds[k]));
        rows[k] = self.out + next * self.stride_bytes;
      }
      visit({count, bounds, rows, list_divisors(self.mean, bounds, count, divisors)});
    });
    if (!ranks) fill_up_to(end_row);
  }
};

// The runs alone, each with the row that it is added into.
struct AddedRuns final : Segments {
  Sorted sorted;
  int64_t tasks, row_bytes, stride_bytes;
  Mean mean;
  char* out;

  Span around(int64_t p) const override { return run_around(sorted, p); }

  void walk(int64_t task, const Visit& visit) const override {
    const int64_t first = sorted.run_near(task, tasks), stop = sorted.run_near(task + 1, tasks);
    for_run_batches(sorted, first, stop, [&](const int64_t* bounds, int64_t count) EMBEDLAB_LAMBDA {
      char* rows[kBatchSegments];
      int64_t divisors[kBatchSegments];
      const Batch batch{count, bounds, rows, list_divisors(mean, bounds, count, divisors)};
      // One step's rows are fetched while the step before is summed.
      const int64_t step =
          std::max(kRunsAhead, kRunsAhead * kPrefetchedBytes / std::max<int64_t>(row_bytes, kLine));
      for (int64_t k = 0; k < count + step; k += step) {
        for (int64_t run = k; run < std::min(k + step, count); ++run) {
          rows[run] = out + sorted.key(bounds[run]) * stride_bytes;
          prefetch_span(rows[run], std::min(row_bytes, kPrefetchedBytes));
        }
        if (k > 0) visit(batch.part(k - step, std::min(k, count)));
      }
    });
  }
};

void sum_runs(Host& host, const Terms& terms, const Sorted& sorted, int64_t rows, bool by_frequency,
              void* out, int64_t out_stride, bool coalesced) {
  const int64_t row_bytes = terms.source.cols * terms.source.element_size;
  Plan plan(host, sorted.count, coalesced ? 0 : rows, row_bytes);
  RunSegments runs;
  runs.sorted = sorted, runs.tasks = plan.tasks, runs.rows = rows, runs.row_bytes = row_bytes;
  runs.mean = by_frequency ? Mean::of_terms : Mean::none;
  runs.out = static_cast<char*>(out);
  runs.stride_bytes = out_stride * terms.source.element_size;
  if (coalesced) {
    runs.ranks = rank_runs(host, sorted, plan.workers, plan.tasks);
    const Coalesced result = host.coalesced_output(runs.ranks[plan.tasks]);
    runs.keys = result.keys, runs.out = static_cast<char*>(result.values);
    plan.output_bytes = runs.ranks[plan.tasks] * row_bytes;
  }
  sum_segments(host, plan, terms, runs);
}

// Trades each word's payload, a position, for that entry's bag, and lists the sample weights in sorted order.
template <class T>
const Acc<T>* resolve_positions(Host& host, Sorted& sorted, const Entries& entries, const Bags& bags) {
  // With empty bags, a bag's number can need more bits than a position.
  const int shift = std::max(sorted.shift, bits_for(bags.count));
  if (shift + bits_for(entries.rows) > 63)
    throw std::length_error("embedlab: the table's size times the bags must be below 2^61");
  int64_t* const bag = sorted.spare;
  for_ranges(host, entries.count, 8, [&](int64_t begin, int64_t end) {
    for_entries(bags, entries.count, begin, end, [bag](int64_t i, int64_t b) { bag[i] = b; });
  });
  Acc<T>* const weights = host.scratch_array<Acc<T>>(sorted.count);
  for_ranges(host, sorted.count, 32, [&, sorted](int64_t begin, int64_t end) {
    uint64_t* const words = const_cast<uint64_t*>(sorted.words);
    const T* const given = static_cast<const T*>(entries.weights);
    for (int64_t p = begin; p < end; ++p) {
      const int64_t i = sorted.payload(p), coming = sorted.payload(std::min(p + 32, end - 1));
      prefetch(given + coming), prefetch(bag + coming);
      weights[p] = widen(given[i]);
      words[p] = uint64_t(sorted.key(p)) << shift | bag[i];
    }
  });
  sorted.shift = shift;
  return weights;
}

void spread_entries(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags,
                    bool by_frequency, void* out, bool coalesced) {
  check_offsets(host, bags, entries.count);
  if (!coalesced && !by_frequency && suits_direct(host, grad, entries))
    return spread_direct(host, grad, entries, bags, {{out, grad.cols, 1}, false});
  if (!coalesced && !by_frequency && suits_tiles(host, grad, entries, bags))
    return spread_tiles(host, grad, entries, bags, out);
  Sorted sorted = sort_entries(host, entries, entries.weights ? nullptr : &bags);
  Weights weights;
  with_dtype(grad.dtype, [&]<class T>(T) {
    if (entries.weights) weights = {resolve_positions<T>(host, sorted, entries, bags), true};
    else weights = {mean_weights<T>(host, entries, bags), false};
  });
  sum_runs(host, GradTerms(grad, sorted, weights), sorted, entries.rows, by_frequency, out, grad.cols,
           coalesced);
}

}  // namespace

void spread_sorted(Host& host, const Matrix& grad, const Sorted& sorted, int64_t rows, void* out) {
  sum_runs(host, GradTerms(grad, sorted), sorted, rows, false, out, grad.cols, false);
}

void spread_sorted(Host& host, const Terms& terms, const Sorted& sorted, int64_t rows, bool mean, void* out,
                   int64_t out_stride) {
  sum_runs(host, terms, sorted, rows, mean, out, out_stride, false);
}

void add_sorted(Host& host, const Matrix& grad, const Sorted& sorted, int64_t rows, const Addend& into) {
  add_sorted(host, GradTerms(grad, sorted), sorted, rows, into);
}

void add_sorted(Host& host, const Terms& terms, const Sorted& sorted, int64_t rows, const Addend& into) {
  const Matrix& grad = terms.source;
  const int64_t row_bytes = grad.cols * grad.element_size;
  Plan plan(host, sorted.count, into.old ? rows : 0, row_bytes);
  if (into.mean != Mean::of_terms)
    plan.adding = Adding{into.alpha, into.old ? int64_t(uintptr_t(into.old) - uintptr_t(into.data)) : 0};
  const auto sum = [&](auto& runs) {
    runs.sorted = sorted;
    runs.tasks = plan.tasks;
    runs.row_bytes = row_bytes;
    runs.stride_bytes = into.row_stride * grad.element_size;
    runs.mean = into.mean;
    runs.out = static_cast<char*>(into.data);
    sum_segments(host, plan, terms, runs);
  };
  if (AddedRuns runs; !into.old) return sum(runs);
  RunSegments runs;
  runs.rows = rows;
  runs.old = static_cast<const char*>(into.old);
  sum(runs);
}

void Kernels::spread(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags,
                     bool by_frequency, void* out) const {
  spread_entries(host, grad, entries, bags, by_frequency, out, false);
}

void Kernels::spread_coalesced(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags,
                               bool by_frequency) const {
  spread_entries(host, grad, entries, bags, by_frequency, nullptr, true);
}

}  // namespace embedlab::cpu
