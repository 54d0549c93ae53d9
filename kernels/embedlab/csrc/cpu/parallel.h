// Shares work among torch's threads. Bodies must not throw, and never wait for each other.
#pragma once

#include <algorithm>
#include <atomic>
#include <vector>

#include "common/backend.h"
#include "cpu/simd.h"

namespace embedlab::cpu {

// Waking a thread costs about as much as moving this many bytes within the cache.
constexpr int64_t kBytesPerWorker = 48 << 10;

inline int workers_for(Host& host, int64_t bytes) {
  return bytes < 2 * kBytesPerWorker ? 1 : int(std::min<int64_t>(bytes / kBytesPerWorker, host.threads()));
}

// Several tasks to a worker, so that one that was interrupted or drew slow rows holds nobody up.
inline int64_t tasks_for(int workers, int64_t bytes) {
  return workers == 1 ? 1 : workers * std::clamp<int64_t>(bytes / workers >> 19, 1, 32);
}

// Where part `part` of `parts` equal ones starts.
inline int64_t share(int64_t total, int64_t part, int64_t parts) {
  return total / parts * part + total % parts * part / parts;
}

// Calls body(worker) once for each worker.
template <class Body>
void for_workers(Host& host, int workers, Body body) {
  const auto run = [](int worker, void* state) {
    (*static_cast<Body*>(state))(worker);
    finish_streaming();
  };
  if (workers == 1) run(0, &body);
  else host.run_workers(workers, run, &body);
}

// Calls body(task, worker) once for each task. A worker does its own share in order, which keeps neighbouring
// tasks in one cache, and then helps with what is left of the others'.
template <class Body>
void for_tasks(Host& host, int workers, int64_t tasks, Body body) {
  struct alignas(2 * kLine) Counter {
    std::atomic<int64_t> taken = 0;
  };
  std::vector<Counter> counters(workers > 1 && tasks > workers ? workers : 0);
  for_workers(host, workers, [&](int worker) {
    int64_t taken = 0;
    for (int turn = 0; turn < std::max<int>(counters.size(), 1);) {
      const int owner = (worker + turn) % workers;
      const int64_t task =
          share(tasks, owner, workers) +
          (counters.empty() ? taken++ : counters[owner].taken.fetch_add(1, std::memory_order_relaxed));
      if (task < share(tasks, owner + 1, workers)) body(task, worker);
      else ++turn;
    }
  });
}

// Calls body(begin, end) on ranges that cover [0, count), each item moving about `item_bytes`.
template <class Body>
void for_ranges(Host& host, int64_t count, int64_t item_bytes, Body body) {
  const int workers = workers_for(host, count * item_bytes);
  const int64_t tasks = std::min(count, tasks_for(workers, count * item_bytes));
  for_tasks(host, workers, tasks,
            [&](int64_t task, int) { body(share(count, task, tasks), share(count, task + 1, tasks)); });
}

// The first value in [low, high) for which `reached` holds, or `high`.
template <class Predicate>
int64_t first_where(int64_t low, int64_t high, Predicate reached) {
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (reached(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

// One private array for each worker. They lie a page apart, or a core's prefetcher would run past the end of
// one and keep taking the next one's lines away from the core that writes them.
template <class Element>
class PerWorker {
 public:
  PerWorker(Host& host, int workers, int64_t count)
      : stride_(ceil_div(count * sizeof(Element), kLine) * kLine + (workers > 1 && count ? kPage : 0)),
        data_(count ? host.scratch_array<char>(stride_ * workers) : nullptr) {}

  Element* operator[](int worker) const { return reinterpret_cast<Element*>(data_ + worker * stride_); }

 private:
  int64_t stride_;
  char* data_;
};

}  // namespace embedlab::cpu
