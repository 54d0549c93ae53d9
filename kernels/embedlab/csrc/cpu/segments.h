// Sums many segments of rows in parallel. The few that would hold a worker up are shared out chunk by chunk.
//
// `Segments` says how terms group: walk(task, visit) calls visit(batch) on all of one task's segments,
// and around(p) gives the bounds of the segment that holds term p.
#pragma once

#include <vector>

#include "cpu/row_sum.h"

namespace embedlab::cpu {

// Enough to make a call's cost small, and few enough to stay in the L1 cache.
constexpr int64_t kBatchSegments = 128;

struct Span {
  int64_t begin, end;
};

// Sums are written a batch later than the zeros between them, and a line that is streamed in parts goes out
// slowly. So rows must be whole lines.
inline bool worth_streaming_rows(int64_t rows, int64_t row_bytes) {
  return worth_streaming(rows * row_bytes) && row_bytes % kLine == 0;
}

struct Plan {
  int workers;
  int64_t tasks;
  bool streaming;
  std::optional<double> alpha;  // set where sums are added into their targets

  Plan(Host& host, int64_t terms, int64_t output_rows, int64_t row_bytes)
      : streaming(worth_streaming_rows(output_rows, row_bytes)) {
    const int64_t bytes = terms * std::max<int64_t>(row_bytes, kLine) + output_rows * row_bytes;
    workers = workers_for(host, bytes);
    tasks = tasks_for(workers, bytes);
  }
};

template <class T, class Lanes, class Terms, class Segments>
void sum_segments_in(Host& host, const Plan& plan, int64_t cols, const Terms& terms,
                     const Segments& segments) {
  struct Shared : Span {
    int64_t first_chunk;
    Target<T> target;
  };
  const RowSum<T, Lanes> rows(cols, plan.streaming, Terms::kRepeats, plan.alpha);

  // Any segment of `shared_length` terms holds a multiple of that, so probing the multiples finds them all.
  const int64_t shared_length =
      plan.workers == 1 ? INT64_MAX : std::max<int64_t>(2 * kChunk, terms.count / (4 * plan.workers));
  std::vector<Shared> shared;
  int64_t chunks = 0;
  for (int64_t p = 0; plan.workers > 1 && p < terms.count; p += shared_length) {
    const Span span = segments.around(p);
    if (span.end - span.begin < shared_length || (!shared.empty() && shared.back().begin == span.begin))
      continue;
    shared.push_back({span, chunks, {}});
    chunks += ceil_div(span.end - span.begin, kChunk);
  }
  Acc<T>* const chunk_sums = chunks ? host.scratch_array<Acc<T>>(chunks * rows.padded_cols()) : nullptr;
  const PerWorker<Acc<T>> workspaces(host, plan.workers, rows.workspace_size(terms.count));
  const int64_t chunk_tasks = std::min(chunks, plan.tasks);

  const auto take_long = [&](int64_t begin, int64_t end, Target<T> target, int worker) {
    if (end - begin < shared_length) return rows.long_segment(terms, begin, end, workspaces[worker], target);
    for (Shared& segment : shared) {
      if (segment.begin == begin) segment.target = target;
    }
  };
  for_tasks(host, plan.workers, plan.tasks + chunk_tasks, [&](int64_t task, int worker) {
    if (task < plan.tasks) {
      const int64_t longest = std::min(rows.longest_batched(), shared_length - 1);
      return segments.walk(task, [&](const Batch<T>& batch) {
        const int64_t* const bounds = batch.bounds;
        for (int64_t first = 0, k; first < batch.count; first = k + 1) {
          k = bounds[batch.count] - bounds[first] <= longest ? batch.count : first;
          while (k < batch.count && bounds[k + 1] - bounds[k] <= longest) ++k;
          rows.batch(terms, batch.part(first, k));
          if (k < batch.count) take_long(bounds[k], bounds[k + 1], batch.target(k), worker);
        }
      });
    }
    const int64_t part = task - plan.tasks;
    size_t s = 0;
    for (int64_t k = share(chunks, part, chunk_tasks), stop = share(chunks, part + 1, chunk_tasks); k < stop;
         ++k) {
      while (s + 1 < shared.size() && shared[s + 1].first_chunk <= k) ++s;
      const int64_t begin = shared[s].begin + (k - shared[s].first_chunk) * kChunk;
      rows.chunk(terms, begin, std::min(shared[s].end, begin + kChunk), chunk_sums + k * rows.padded_cols());
    }
  });
  if (shared.empty()) return;
  for_tasks(host, std::min<int>(plan.workers, shared.size()), shared.size(), [&](int64_t s, int worker) {
    const Shared& segment = shared[s];
    rows.combine(ceil_div(segment.end - segment.begin, kChunk), workspaces[worker], segment.target,
                 [&](int64_t k) { return chunk_sums + (segment.first_chunk + k) * rows.padded_cols(); });
  });
}

template <class T, class Terms, class Segments>
void sum_segments(Host& host, const Plan& plan, int64_t cols, const Terms& terms, const Segments& segments) {
  host.stage("embedlab::reduce");
  const auto sum = [&]<class Lanes>(Lanes) { sum_segments_in<T, Lanes>(host, plan, cols, terms, segments); };
  if constexpr (Terms::kContiguous) with_widest_lanes<T>(cols, sum);
  else with_lanes<T>(cols, sum);
}

}  // namespace embedlab::cpu
