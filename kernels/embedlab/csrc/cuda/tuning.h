// The choices that change speed and never bits. suites/gpu_check/sweep.py times them.
#pragma once

#include <cstdint>
#include <string_view>

#ifndef EMBEDLAB_BATCH
#define EMBEDLAB_BATCH 8
#endif

namespace embedlab::gpu {

// Row loads that a summing thread keeps in flight. It sizes register arrays, so changing it takes a build.
constexpr int kBatch = EMBEDLAB_BATCH;
static_assert(kBatch >= 2 && kBatch % 2 == 0);

constexpr int kMaxThreads = 256;

// No default is measured. 512 threads fit a multiprocessor even at the limit of 128 registers. A slice is
// meant to last about as long as the launch beside it, and one that is too large only writes some rows twice.
struct Tuning {
  int64_t threads = 128;            // per block, in kernels without shared memory
  int64_t window = 0;               // sorted entries per summing thread; 0 chooses them from the size
  int64_t busy_threads = 512;       // per multiprocessor, that a chosen window must leave
  int64_t prefetch = 1;             // 1 loads a bag's next indices while its rows are on their way
  int64_t slice_bytes = 128 << 10;  // per multiprocessor, that a launch of the sort or the plan zeroes
  int64_t fold_levels = 1;          // 1 merges all upper levels in one launch, 0 in one launch each
  int64_t merge_limit = 32768;      // entries up to which the two-launch merge sort replaces the radix sort
  int64_t direct_work = 1 << 24;    // output vectors x entries up to which a backward is one launch
  int64_t line_limit = 4096;        // picks per line up to which a gather's backward stays in shared memory
  int64_t sparing_bytes = 64;       // row size from which only the untouched rows are zeroed
  int64_t wide = 0;                 // 1 takes the 64-bit paths even where 32 bits are enough
};

inline Tuning tuning;

// Returns the previous value, or -1 and changes nothing if the name is unknown or the value out of range.
inline int64_t tune(std::string_view name, int64_t value) {
  const struct {
    std::string_view name;
    int64_t* value;
    int64_t low, high, step;
  } knobs[] = {
      {"threads", &tuning.threads, 32, kMaxThreads, 32},
      {"window", &tuning.window, 0, 1024, 1},
      {"busy_threads", &tuning.busy_threads, 0, 1 << 20, 1},
      {"prefetch", &tuning.prefetch, 0, 1, 1},
      {"slice_bytes", &tuning.slice_bytes, 0, 1 << 30, 1},
      {"fold_levels", &tuning.fold_levels, 0, 1, 1},
      {"merge_limit", &tuning.merge_limit, 0, 1 << 20, 1},
      {"direct_work", &tuning.direct_work, 0, int64_t(1) << 40, 1},
      {"line_limit", &tuning.line_limit, 0, 4096, 1},
      {"sparing_bytes", &tuning.sparing_bytes, 0, int64_t(1) << 40, 1},
      {"wide", &tuning.wide, 0, 1, 1},
  };
  for (const auto& knob : knobs) {
    if (knob.name != name || value < knob.low || value > knob.high || value % knob.step) continue;
    const int64_t previous = *knob.value;
    *knob.value = value;
    return previous;
  }
  return -1;
}

}  // namespace embedlab::gpu
