// Splits 64-bit words into buckets by one digit, stably and in parallel.
//
// Cores may sit on different dies, where a cache line that two of them write costs more than DRAM. So workers
// never scatter into shared memory. Each splits its own blocks of the input, and a bucket is then one piece
// of every block, which whoever takes the bucket reads in order.
#pragma once

#include <functional>
#include <vector>

#include "cpu/memory.h"

namespace embedlab::cpu {

constexpr int kMaxDigitBits = 11;
constexpr int64_t kBlockWords = 16384;  // a block and its copy fit in the L2 cache

struct Digit {
  int shift, bits;
};

// Moves words to `to` in the order of their digit, and leaves each digit's end in `ends`.
void counting_pass(const uint64_t* from, int64_t count, Digit, int64_t* ends, uint64_t* to);

class Partition {
 public:
  // Writes the word of each i in [begin, end) to words[i - begin].
  using Fill = std::function<void(uint64_t* words, int64_t begin, int64_t end)>;

  // `words` takes the result. `spare`, if not null, is as long and free to be overwritten.
  Partition(Host&, int workers, int64_t count, Digit, const Fill&, uint64_t* words, uint64_t* spare);

  int64_t buckets() const { return int64_t(starts_.size()) - 1; }
  // How many words the buckets before this one hold.
  int64_t start(int64_t bucket) const { return starts_[bucket]; }
  int64_t size(int64_t bucket) const { return starts_[bucket + 1] - starts_[bucket]; }

  // Calls visit(begin, end) on each piece of the bucket, in source order.
  template <class Visit>
  EMBEDLAB_INLINE void for_pieces(int64_t bucket, Visit visit) const {
    for (int block = 0; block < blocks_; ++block) {
      const uint64_t* const words = words_ + block_starts_[block];
      const int64_t* const ends = ends_[block];
      prefetch_span(words + ends[bucket], 8 * kLine);  // the next bucket's piece
      visit(words + (bucket ? ends[bucket - 1] : 0), words + ends[bucket]);
    }
  }

 private:
  const uint64_t* words_;
  int blocks_;
  PerWorker<int64_t> ends_;
  std::vector<int64_t> block_starts_, starts_;
};

}  // namespace embedlab::cpu
