// Sums segments of rows in the shared order, on one worker.
#pragma once

#include "cpu/row_plan.h"

namespace embedlab::cpu {

// Where a finished sum goes. A divisor of 1 is skipped.
struct Target {
  char* row;
  int64_t divisor;
};

class RowSum {
 public:
  RowSum(const RowPlan& plan, const Terms& terms, char* workspace)
      : plan_(plan), terms_(terms), copies_(workspace), partial_(workspace + plan.copy_bytes) {}

  // Its rows ascend, and no segment is longer than the plan's `longest`.
  void batch(const Batch&);
  void long_segment(int64_t begin, int64_t end, Target);
  // Leaves one chunk's sum in `partial`, or with a target, finishes it there.
  void chunk(int64_t begin, int64_t end, char* partial, Target = {});
  // Finishes a segment from the successive sums of its chunks.
  void combine(const char* chunk_sums, int64_t chunks, Target);

 private:
  void in_groups(const Batch&);
  template <class NextChunk>
  void combine_levels(int64_t chunks, Target, NextChunk);
  // Makes sure that these terms are listed, and lists more that follow.
  void list(int64_t begin, int64_t end);
  TileJob job(const Batch&, Partials) const;
  void add_tiles(const Batch&, Partials);

  const RowPlan& plan_;
  const Terms& terms_;
  char *copies_, *partial_;
  int64_t first_ = 0, stop_ = -1;  // the terms that are listed, each with its lookahead
  alignas(kLine) const char* rows_[RowPlan::kLongestListed + kChunk];
  alignas(kLine) char weights_[(RowPlan::kLongestListed + kChunk) * sizeof(double)];
};

}  // namespace embedlab::cpu
