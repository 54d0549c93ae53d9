// Sums many segments of rows in parallel. The few that would hold a worker up are shared out chunk by chunk.
#pragma once

#include <functional>

#include "cpu/terms.h"
#include "cpu/tile_sum.h"

namespace embedlab::cpu {

// Enough to make a call's cost small, and few enough to stay in the L1 cache.
constexpr int64_t kBatchSegments = 128;

struct Span {
  int64_t begin, end;
};

// How terms group.
class Segments {
 public:
  using Visit = std::function<void(const Batch&)>;

  // Visits all of one task's segments.
  virtual void walk(int64_t task, const Visit&) const = 0;
  // The bounds of the segment that holds term p.
  virtual Span around(int64_t p) const = 0;

 protected:
  ~Segments() = default;
};

struct Plan {
  int workers;
  int64_t tasks;
  int64_t output_bytes;
  std::optional<Adding> adding;

  Plan(Host& host, int64_t terms, int64_t output_rows, int64_t row_bytes)
      : output_bytes(output_rows * row_bytes) {
    const int64_t bytes = terms * std::max<int64_t>(row_bytes, kLine) + output_bytes;
    workers = workers_for(host, bytes);
    tasks = tasks_for(workers, bytes);
  }
};

void sum_segments(Host&, const Plan&, const Terms&, const Segments&);

}  // namespace embedlab::cpu
