#include "cpu/segments.h"

#include <vector>

#include "cpu/row_sum.h"

namespace embedlab::cpu {
namespace {

// A segment that workers share.
struct Shared : Span {
  int64_t first_chunk;
  Target target;

  int64_t chunks() const { return ceil_div(end - begin, kChunk); }
};

// Any segment of `length` terms holds a multiple of that, so probing the multiples finds them all.
std::vector<Shared> at_least(int64_t length, int64_t terms, const Segments& segments) {
  std::vector<Shared> shared;
  for (int64_t p = 0; length <= terms && p < terms; p += length) {
    const Span span = segments.around(p);
    if (span.end - span.begin < length || (!shared.empty() && shared.back().begin == span.begin)) continue;
    shared.push_back({span, shared.empty() ? 0 : shared.back().first_chunk + shared.back().chunks(), {}});
  }
  return shared;
}

}  // namespace

void sum_segments(Host& host, const Plan& plan, const Terms& terms, const Segments& segments) {
  host.stage("embedlab::reduce");
  if (terms.source.cols == 0) {  // nothing to sum, but a coalesced result lists its keys on the way
    for (int64_t task = 0; task < plan.tasks; ++task) segments.walk(task, [](const Batch&) {});
    return;
  }
  const RowPlan rows(terms, plan.output_bytes, plan.adding);
  const int64_t shared_length =
      plan.workers == 1 ? INT64_MAX : std::max<int64_t>(2 * kChunk, terms.count / (4 * plan.workers));
  std::vector<Shared> shared = at_least(shared_length, terms.count, segments);
  const int64_t chunks = shared.empty() ? 0 : shared.back().first_chunk + shared.back().chunks();
  char* const chunk_sums = chunks ? host.scratch_array<char>(chunks * rows.sum_bytes) : nullptr;
  const PerWorker<char> workspaces(host, plan.workers, rows.workspace_bytes);
  const int64_t chunk_tasks = std::min(chunks, plan.tasks),
                longest = std::min(rows.longest, shared_length - 1);

  const auto take_long = [&](RowSum& sum, int64_t begin, int64_t end, Target target) {
    if (end - begin < shared_length) return sum.long_segment(begin, end, target);
    for (Shared& segment : shared) {
      if (segment.begin == begin) segment.target = target;
    }
  };
  const auto take_batch = [&](RowSum& sum, const Batch& batch) {
    const int64_t* const bounds = batch.bounds;
    for (int64_t first = 0, k; first < batch.count; first = k + 1) {
      k = bounds[batch.count] - bounds[first] <= longest ? batch.count : first;
      while (k < batch.count && bounds[k + 1] - bounds[k] <= longest) ++k;
      sum.batch(batch.part(first, k));
      if (k < batch.count)
        take_long(sum, bounds[k], bounds[k + 1], {batch.rows[k], batch.divisors ? batch.divisors[k] : 1});
    }
  };
  const auto take_chunks = [&](RowSum& sum, int64_t first, int64_t stop) {
    size_t s = 0;
    for (int64_t k = first; k < stop; ++k) {
      while (s + 1 < shared.size() && shared[s + 1].first_chunk <= k) ++s;
      const int64_t begin = shared[s].begin + (k - shared[s].first_chunk) * kChunk;
      sum.chunk(begin, std::min(shared[s].end, begin + kChunk), chunk_sums + k * rows.sum_bytes);
    }
  };
  for_tasks(host, plan.workers, plan.tasks + chunk_tasks, [&](int64_t task, int worker) {
    RowSum sum(rows, terms, workspaces[worker]);
    if (task < plan.tasks) return segments.walk(task, [&](const Batch& batch) { take_batch(sum, batch); });
    const int64_t part = task - plan.tasks;
    take_chunks(sum, share(chunks, part, chunk_tasks), share(chunks, part + 1, chunk_tasks));
  });
  if (shared.empty()) return;
  for_tasks(host, std::min<int>(plan.workers, shared.size()), shared.size(), [&](int64_t s, int worker) {
    const Shared& segment = shared[s];
    RowSum(rows, terms, workspaces[worker])
        .combine(chunk_sums + segment.first_chunk * rows.sum_bytes, segment.chunks(), segment.target);
  });
}

}  // namespace embedlab::cpu
