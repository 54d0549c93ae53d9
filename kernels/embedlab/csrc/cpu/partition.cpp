#include "cpu/partition.h"

#include <utility>

namespace embedlab::cpu {

constexpr int64_t kMaxBlocks = 256;

// Digits are read four at a time, ahead of the stores, so that no load waits for a store's address.
void counting_pass(const uint64_t* from, int64_t count, Digit digit, int64_t* ends, uint64_t* to) {
  const int shift = digit.shift;
  const uint64_t mask = (uint64_t(1) << digit.bits) - 1;
  const int64_t whole = count / 4 * 4;
  std::fill_n(ends, mask + 1, 0);
  for (int64_t i = 0; i < whole; i += 4) {
    prefetch(to + i);  // in order now, or each of the scattered stores below waits for its own line
    uint64_t digits[4];
    EMBEDLAB_UNROLL
    for (int k = 0; k < 4; ++k) digits[k] = from[i + k] >> shift & mask;
    EMBEDLAB_UNROLL
    for (int k = 0; k < 4; ++k) ++ends[digits[k]];
  }
  for (int64_t i = whole; i < count; ++i) ++ends[from[i] >> shift & mask];
  int64_t start = 0;
  for (uint64_t value = 0; value <= mask; ++value) start += std::exchange(ends[value], start);
  for (int64_t i = 0; i < whole; i += 4) {
    uint64_t words[4];
    int64_t places[4];
    EMBEDLAB_UNROLL
    for (int k = 0; k < 4; ++k) words[k] = from[i + k];
    EMBEDLAB_UNROLL
    for (int k = 0; k < 4; ++k) places[k] = ends[words[k] >> shift & mask]++;
    EMBEDLAB_UNROLL
    for (int k = 0; k < 4; ++k) to[places[k]] = words[k];
  }
  for (int64_t i = whole; i < count; ++i) to[ends[from[i] >> shift & mask]++] = from[i];
}

Partition::Partition(Host& host, int workers, int64_t count, Digit digit, const Fill& fill, uint64_t* words,
                     uint64_t* spare)
    : words_(words),
      blocks_(int(std::min(ceil_div(ceil_div(count, kBlockWords), workers) * workers,
                           std::max<int64_t>(kMaxBlocks, workers)))),
      ends_(host, blocks_, int64_t(1) << digit.bits),
      starts_((size_t(1) << digit.bits) + 1) {
  for (int block = 0; block <= blocks_; ++block) block_starts_.push_back(share(count, block, blocks_));
  const PerWorker<uint64_t> buffers(host, workers, spare ? 0 : ceil_div(count, blocks_));
  for_workers(host, workers, [&](int worker) {
    const int first = int(share(blocks_, worker, workers));
    uint64_t* const staged = spare ? spare + block_starts_[first] : buffers[worker];
    for (int block = first; block < share(blocks_, worker + 1, workers); ++block) {
      const int64_t begin = block_starts_[block], end = block_starts_[block + 1];
      fill(staged, begin, end);
      counting_pass(staged, end - begin, digit, ends_[block], words + begin);
    }
  });
  for (int block = 0; block < blocks_; ++block) {
    for (int64_t bucket = 0; bucket < buckets(); ++bucket) starts_[bucket + 1] += ends_[block][bucket];
  }
}

}  // namespace embedlab::cpu
