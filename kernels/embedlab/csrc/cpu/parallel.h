// Shares work among torch's threads. Bodies must not throw, and never wait for each other.
#pragma once

#include <algorithm>
#include <atomic>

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

// Calls body(task, worker) once for each task. Workers take the next task as they finish one.
template <class Body>
void for_tasks(Host& host, int workers, int64_t tasks, Body body) {
  std::atomic<int64_t> next = workers;
  for_workers(host, workers, [&](int worker) {
    for (int64_t task = worker; task < tasks; task = next.fetch_add(1, std::memory_order_relaxed))
      body(task, worker);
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

// One private array for each worker, on cache lines of its own.
template <class Element>
class PerWorker {
 public:
  PerWorker(Host& host, int workers, int64_t count)
      : stride_(ceil_div(count * sizeof(Element), kLine) * kLine),
        data_(count ? host.scratch_array<char>(stride_ * workers) : nullptr) {}

  Element* operator[](int worker) const { return reinterpret_cast<Element*>(data_ + worker * stride_); }

 private:
  int64_t stride_;
  char* data_;
};

}  // namespace embedlab::cpu
