// A stable parallel radix sort of 64-bit words: a key in the high bits, and below it where the term comes
// from.
#pragma once

#include <functional>

#include "cpu/indices.h"

namespace embedlab::cpu {

struct Sorted {
  const uint64_t* words;
  int64_t count;   // without the words that were dropped
  int shift;       // the number of payload bits
  int64_t* spare;  // the sort's other buffer, free for reuse

  EMBEDLAB_INLINE int64_t key(int64_t p) const { return int64_t(words[p] >> shift); }
  EMBEDLAB_INLINE int64_t payload(int64_t p) const {
    return int64_t(words[p] & ((uint64_t(1) << shift) - 1));
  }

  int64_t lower_bound(int64_t wanted) const {
    return first_where(0, count, [&](int64_t p) { return key(p) >= wanted; });
  }

  // Where the run of equal keys that holds position p ends.
  EMBEDLAB_INLINE int64_t run_end(int64_t p) const {
    const uint64_t last = words[p] | ((uint64_t(1) << shift) - 1);
    while (p + 16 < count && words[p + 16] <= last) p += 16;
    while (++p < count && words[p] <= last) {
    }
    return p;
  }

  // The start of a run at or before an equal share of the words.
  int64_t run_near(int64_t task, int64_t tasks) const {
    const int64_t p = share(count, task, tasks);
    return p == count ? count : lower_bound(key(p));
  }

  int64_t count_runs(int64_t begin, int64_t end) const {
    int64_t runs = begin < end;
    for (int64_t p = begin + 1; p < end; ++p) runs += key(p) != key(p - 1);
    return runs;
  }
};

// Writes key << shift | payload to words[i - begin] for i in [begin, end). Payloads must not decrease within
// a key.
using FillWords = std::function<void(uint64_t* words, int64_t begin, int64_t end, int shift)>;

// Such words for the entries, checked: the key is the row, or `dropped` for padding, and the payload the bag.
void list_entries(const Entries&, const Bags&, IndexGuard::Check, int64_t dropped, int shift, int64_t begin,
                  int64_t end, uint64_t* words);

// Keys lie in [0, keys). With `drops`, a key may also be `keys` itself, and such words are left out.
Sorted sort_words(Host&, int64_t count, int64_t keys, bool drops, int64_t payloads, const FillWords&);

// Checks the entries' indices and sorts them by row, without padding. The payload is the entry's bag, or its
// position where `bags` is null.
Sorted sort_entries(Host&, const Entries&, const Bags* bags);
// The same by position, with padding as a row like any other.
Sorted sort_with_padding(Host&, Entries);

// Calls visit(key, begin, end) for each run, in parallel. `word_bytes` is about what one word makes it move.
template <class Visit>
void for_runs(Host& host, const Sorted& sorted, int64_t word_bytes, Visit visit) {
  const int workers = workers_for(host, sorted.count * word_bytes);
  const int64_t tasks = tasks_for(workers, sorted.count * word_bytes);
  for_tasks(host, workers, tasks, [&](int64_t task, int) {
    for (int64_t p = sorted.run_near(task, tasks), stop = sorted.run_near(task + 1, tasks), end; p < stop;
         p = end) {
      visit(sorted.key(p), p, end = sorted.run_end(p));
    }
  });
}

// For each task's first run, how many runs come before it. The extra last value counts them all.
const int64_t* rank_runs(Host&, const Sorted&, int workers, int64_t tasks);

}  // namespace embedlab::cpu
