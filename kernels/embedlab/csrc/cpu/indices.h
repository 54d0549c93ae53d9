// Validating indices and offsets, and walking the bags.
#pragma once

#include "cpu/parallel.h"

namespace embedlab::cpu {

// Lets workers check indices as they use them. A bad one is replaced by 0 and reported once they have
// finished.
class IndexGuard {
 public:
  explicit IndexGuard(int64_t bound) : bound_(bound) {}

  // Small enough to copy into a hot loop's registers.
  struct Check {
    uint64_t bound;
    IndexGuard* guard;

    EMBEDLAB_INLINE int64_t operator()(int64_t index) const {
      if (__builtin_expect(uint64_t(index) < bound, 1)) return index;
      guard->bad_.store(index, std::memory_order_relaxed);
      guard->failed_.store(true, std::memory_order_relaxed);
      return 0;
    }
  };

  Check check() { return {uint64_t(bound_), this}; }
  bool failed() const { return failed_; }
  void raise_if_failed(Host& host) const {
    if (failed_) host.bad_index(bad_, bound_);
  }

 private:
  int64_t bound_;
  std::atomic<bool> failed_ = false;
  std::atomic<int64_t> bad_ = 0;
};

// Calls `body` with the indices as a pointer to their own type.
template <class Body>
void with_indices(const Indices& indices, Body&& body) {
  if (indices.wide) body(static_cast<const int64_t*>(indices.data));
  else body(static_cast<const int32_t*>(indices.data));
}

inline void check_indices(Host& host, const Entries& entries) {
  IndexGuard guard(entries.rows);
  for_ranges(host, entries.count, 4, [&](int64_t begin, int64_t end) {
    const auto check = guard.check();
    with_indices(entries.indices, [&](const auto* index) {
      for (int64_t i = begin; i < end; ++i) check(index[i]);
    });
  });
  guard.raise_if_failed(host);
}

// Whether there is a row to read. If not, IndexGuard's row 0 is no safe stand-in, so this checks the indices.
inline bool has_elements(Host& host, const Entries& entries, int64_t cols) {
  if (entries.rows > 0 && cols > 0) return true;
  check_indices(host, entries);
  return false;
}

inline void check_offsets(Host& host, const Bags& bags, int64_t entries) {
  const int64_t count = bags.offset_count;
  if (count == 0) return;
  if (bags.offsets[0] != 0) host.bad_offset(0, bags.offsets[0]);
  // With bags of one, this check shows. Blocks of a fixed length and without a branch are vectorised.
  std::atomic<bool> bad = bags.offsets[count - 1] > entries;
  for_ranges(host, count - 1, 4, [&](int64_t b, int64_t end) {
    with_indices(bags.offsets, [&]<class Offset>(const Offset* offsets) {
      constexpr int64_t kBlock = 32;
      Offset drops = 0;
      for (; b + kBlock <= end; b += kBlock) {
        for (int k = 0; k < kBlock; ++k) drops |= -Offset(offsets[b + k + 1] < offsets[b + k]);
      }
      for (; b < end; ++b) drops |= offsets[b + 1] < offsets[b];
      if (drops) bad = true;
    });
  });
  for (int64_t b = 1; bad && b < count; ++b) {
    if (bags.offsets[b] < bags.offsets[b - 1] || bags.offsets[b] > entries)
      host.bad_offset(b, bags.offsets[b]);
  }
}

inline int64_t bag_of(const Bags& bags, int64_t entries, int64_t i) {
  return first_where(0, bags.count, [&](int64_t b) { return bags.start(b + 1, entries) > i; });
}

// The first bag of task `task`, when tasks share entries and bags equally.
inline int64_t first_bag(const Bags& bags, int64_t entries, int64_t task, int64_t tasks) {
  const int64_t cost = share(entries + bags.count, task, tasks);
  return first_where(0, bags.count, [&](int64_t b) { return bags.start(b, entries) + b >= cost; });
}

// Calls visit(i, bag of i) for each entry in [begin, end).
template <class Visit>
EMBEDLAB_INLINE void for_entries(const Bags& bags, int64_t entries, int64_t begin, int64_t end, Visit visit) {
  if (!bags.offsets.data && bags.size == 1) {
    for (int64_t i = begin; i < end; ++i) visit(i, i);
    return;
  }
  for (int64_t i = begin, b = bag_of(bags, entries, begin); i < end; ++b) {
    for (const int64_t stop = std::min(end, bags.start(b + 1, entries)); i < stop; ++i) visit(i, b);
  }
}

inline int64_t count_unpadded(const Entries& entries, int64_t begin, int64_t end) {
  int64_t count = end - begin;
  if (entries.padding < 0) return count;
  with_indices(entries.indices, [&](const auto* index) {
    for (int64_t i = begin; i < end; ++i) count -= index[i] == entries.padding;
  });
  return count;
}

// For a mean, each bag's reciprocal count. Otherwise null.
template <class T>
const Acc<T>* mean_weights(Host& host, const Entries& entries, const Bags& bags) {
  if (!bags.mean || bags.count == 0) return nullptr;
  Acc<T>* weights = host.scratch_array<Acc<T>>(bags.count);
  for_ranges(host, bags.count, 8 + entries.count / bags.count, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) {
      const int64_t count =
          count_unpadded(entries, bags.start(b, entries.count), bags.start(b + 1, entries.count));
      weights[b] = 1 / Acc<T>(std::max<int64_t>(count, 1));
    }
  });
  return weights;
}

}  // namespace embedlab::cpu
