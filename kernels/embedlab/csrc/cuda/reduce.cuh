// The deterministic sum of sorted entries.
//
// A planning kernel turns each sorted entry into an instruction: which row to add, with what weight, and
// where to put the sum if a chunk ends there. A summing thread then streams through the chunks that end in
// its window of entries, with a full batch of loads in flight across their borders. No skew gives it more
// than a window plus a chunk. The launch's remaining blocks zero unnamed rows (zeros.cuh).
#pragma once

#include "cuda/merge_sums.cuh"
#include "cuda/sort.cuh"

namespace embedlab::gpu {

// What follows a term: nothing, a store to a slot (with this bit set), or a store to a target.
constexpr uint32_t kKeepAdding = 0xffffffff;
constexpr uint32_t kSlotBit = 0x80000000;

template <class T>
struct Plan {
  uint32_t* sources;
  uint32_t* actions;
  Acc<T>* weights;   // null where all are 1
  uint32_t* starts;  // the first entry of each worker, then the end of the last
  uint32_t window;
  Run* runs;  // null where no run can be long
};

// The first position in [low, high) whose key is at least `key`, or `high`.
EMBEDLAB_DEVICE uint32_t first_at_least(const uint32_t* keys, uint32_t low, uint32_t high, uint32_t key) {
  while (low < high) {
    const uint32_t middle = (low + high) / 2;
    if (__ldg(keys + middle) < key) low = middle + 1;
    else high = middle;
  }
  return low;
}

EMBEDLAB_DEVICE uint32_t run_begin(const uint32_t* keys, uint32_t s, uint32_t key) {
  if (s == 0 || keys[s - 1] != key) return s;
  const uint32_t near = s < kChunk ? 0 : s - kChunk;
  return keys[near] == key ? first_at_least(keys, 0, near, key) : first_at_least(keys, near, s, key);
}

EMBEDLAB_DEVICE Run long_run_at(const Sorted<uint32_t>& sorted, uint32_t s) {
  const uint32_t* keys = sorted.keys.current;
  const uint32_t key = keys[s], half = kChunk / 2;
  const bool reaches =
      (s >= half && keys[s - half] == key) || (s + half < sorted.count && keys[s + half] == key);
  if (!reaches || key == sorted.skipped) return {};
  return {run_begin(keys, s, key), first_at_least(keys, s, sorted.count, key + 1), key};
}

// The first `run_threads` threads record the long runs, and the rest take one entry each.
template <class T>
EMBEDLAB_KERNEL void plan_kernel(Sorted<uint32_t> sorted, Terms terms, Plan<T> plan, Marks marks,
                                 Tickets tickets, uint32_t run_threads, Slice slice) {
  if (slice.zero()) return;
  tickets.clear(int64_t(slice.first_block) * blockDim.x);
  if (thread_number() < run_threads) {
    const int64_t s = thread_number() * kChunk;
    if (s < sorted.count) plan.runs[thread_number()] = long_run_at(sorted, uint32_t(s));
    return;
  }
  if (thread_number() - run_threads >= sorted.count) return;
  const uint32_t s = uint32_t(thread_number() - run_threads);
  const uint32_t* keys = sorted.keys.current;
  const uint32_t key = keys[s], entry = sorted.order.current[s];
  const uint32_t begin = run_begin(keys, s, key), rank = s - begin;
  const bool skipped = key == sorted.skipped;

  if (s % plan.window == 0) plan.starts[s / plan.window] = skipped ? begin : s - rank % kChunk;
  if (s + 1 == sorted.count) plan.starts[s / plan.window + 1] = skipped ? begin : sorted.count;
  if (skipped) return;

  const bool last = s + 1 == sorted.count || keys[s + 1] != key;
  uint32_t action = kKeepAdding;
  if (last && rank < kChunk) action = key;
  else if (last || rank % kChunk == kChunk - 1)
    action = kSlotBit | uint32_t(slot_of(begin, rank / kChunk, kChunkBits));
  plan.actions[s] = action;

  const uint32_t source = terms.source(entry);
  plan.sources[s] = source;
  if (plan.weights) plan.weights[s] = terms.weight<T>(entry, source);
  if (marks.data && last) marks.data[key] = 1;
}

// What becomes of a finished sum.
enum class Finish { store, average, add };

template <Finish How, class T, int N>
EMBEDLAB_DEVICE void sum_entries(const Matrix& grad, const Plan<T>& plan, Cell cell,
                                 const Partials<Acc<T>>& partials, const Totals& totals) {
  constexpr int kCount = How == Finish::store ? kBatch : kBatch / 2;
  const uint32_t begin = __ldg(plan.starts + cell.item), end = __ldg(plan.starts + cell.item + 1);
  if (begin == end) return;
  const Planes& planes = totals.sink.planes;
  const T* column = How == Finish::add ? static_cast<const T*>(grad.data) +
                                             planes.term_offset(cell.vector * N, grad.col_stride)
                                       : column_start<T, N>(grad, cell.vector);
  const int64_t old_column = planes.sum_offset(cell.vector * N);

  uint32_t sources[kCount];
#pragma unroll
  for (int u = 0; u < kCount; ++u) sources[u] = __ldg(plan.sources + lesser(begin + u, end - 1));

  Acc<T> sums[N] = {};
  uint32_t chunk_begin = begin;
#pragma unroll 1
  for (uint32_t first = begin; first < end; first += kCount) {
    Vector<T, N> x[kCount];
    uint32_t actions[kCount];
    Acc<T> weights[kCount];
#pragma unroll
    for (int u = 0; u < kCount; ++u) {
      // Past the end the last entry is read again, and added to a sum that is never stored.
      const uint32_t s = lesser(first + u, end - 1);
      x[u] = Vector<T, N>::load(column + sources[u] * grad.row_stride);
      actions[u] = __ldg(plan.actions + s);
      weights[u] = plan.weights ? __ldg(plan.weights + s) : Acc<T>(1);
      sources[u] = __ldg(plan.sources + lesser(s + kCount, end - 1));
    }
    // The old values are loaded together too.
    Vector<T, N> old[kCount] = {};
    const auto old_at = [&](int u) { return totals.sink.at<T>(totals.place(actions[u])) + old_column; };
    if constexpr (How == Finish::add) {
#pragma unroll
      for (int u = 0; u < kCount; ++u) {
        if (!(actions[u] & kSlotBit)) old[u] = totals.sink.load<T, N>(old_at(u));
      }
    }
#pragma unroll
    for (int u = 0; u < kCount; ++u) {
      add_weighted(sums, weights[u], x[u]);
      if (actions[u] == kKeepAdding || first + u >= end) continue;
      if (actions[u] & kSlotBit) {
        store_array(partials.row(actions[u] ^ kSlotBit) + cell.vector * N, sums);
      } else if constexpr (How == Finish::add) {
        totals.sink.add(old_at(u), old[u], sums);
      } else {
        if (How == Finish::average) divide_all(sums, Acc<T>(first + u + 1 - chunk_begin));
        Vector<T, N>::rounded(sums).store(totals.row<T>(actions[u]) + cell.vector * N);
      }
      chunk_begin = first + u + 1;
#pragma unroll
      for (int k = 0; k < N; ++k) sums[k] = 0;
    }
  }
}

template <class T, int N>
EMBEDLAB_KERNEL void reduce_kernel(Matrix grad, Plan<T> plan, Cells cells, Partials<Acc<T>> partials,
                                   Totals totals, unsigned summing_blocks, Unmarked unmarked) {
  if (blockIdx.x >= summing_blocks) {
    unmarked.zero<T, N>(blockIdx.x - summing_blocks, static_cast<T*>(totals.data));
  } else if (thread_number() < cells.count) {
    if (totals.averaged)
      sum_entries<Finish::average, T, N>(grad, plan, cells[thread_number()], partials, totals);
    else sum_entries<Finish::store, T, N>(grad, plan, cells[thread_number()], partials, totals);
  }
}

template <class T, int N>
EMBEDLAB_KERNEL void reduce_into_kernel(Matrix grad, Plan<T> plan, Cells cells, Partials<Acc<T>> partials,
                                        Totals totals) {
  if (thread_number() < cells.count)
    sum_entries<Finish::add, T, N>(grad, plan, cells[thread_number()], partials, totals);
}

// In a long run only one chunk ends in 64 entries, so a smaller window leaves workers idle. A larger one
// makes fewer threads. So the window grows up to a chunk, for as long as enough threads remain.
inline uint32_t choose_window(int64_t entries, int64_t vectors) {
  if (tuning.window) return uint32_t(tuning.window);
  constexpr uint32_t kSmallest = 16;  // with fewer, a thread waits as long for the plan as for its rows
  // Such rows are no larger than their plan, and small windows keep a warp's reads of the plan together.
  if (vectors == 1) return kSmallest;
  const int64_t busy = tuning.busy_threads * multiprocessor_count();
  uint32_t window = kSmallest;
  while (window < kChunk && entries / (2 * window) * vectors >= busy) window *= 2;
  return window;
}

constexpr int kPlanSlices = 1;  // the plan is one launch

// Writes the rows that have entries, and finishes `zeros`. It overwrites all but the sorted keys.
inline void reduce(Host& host, const Transpose& problem, const Sorted<uint32_t>& sorted, const Totals& totals,
                   ZeroFill& zeros) {
  host.stage("embedlab::reduce");
  const Terms& terms = problem.terms;
  const int64_t longest = problem.targets.longest;
  with_vector(terms.grad.dtype, totals.sink.vector_bytes(terms.grad), [&](auto zero, auto n) {
    using T = decltype(zero);
    const uint32_t window = choose_window(sorted.count, totals.cols / n);
    const int64_t workers = ceil_div(sorted.count, window);
    uint32_t* starts = host.scratch_array<uint32_t>(workers + 1);
    Plan<T> plan{sorted.order.current, sorted.keys.spare, nullptr, starts, window, nullptr};
    if (terms.weighted()) {
      plan.weights = sizeof(Acc<T>) == sizeof(uint32_t) ? reinterpret_cast<Acc<T>*>(sorted.order.spare)
                                                        : host.scratch_array<Acc<T>>(sorted.count);
    }
    const auto partials = Partials<Acc<T>>::allocate(host, sorted.count, longest, totals.cols, false);
    uint32_t run_threads = 0;
    if (longest > kChunk) {
      const int64_t windows = window_count(sorted.count, kChunkBits);
      plan.runs = host.scratch_array<Run>(windows);
      run_threads = uint32_t(ceil_div(windows, kWarp) * kWarp);
    }
    launch_with_slice("plan", plan_kernel<T>, grid_of(int64_t(run_threads) + sorted.count), zeros, sorted,
                      terms, plan, zeros.marks(), partials.tickets, run_threads);

    const Cells cells(workers, totals.cols / n);
    Grid grid = grid_of(cells.count);
    const unsigned summing_blocks = checked_count(grid.blocks, "thread blocks");
    const Unmarked unmarked = zeros.unmarked(grid, n * sizeof(T));
    if (totals.sink.into.data) {
      launch("reduce_into", reduce_into_kernel<T, decltype(n)::value>, grid, terms.grad, plan, cells,
             partials, totals);
    } else {
      launch("reduce", reduce_kernel<T, decltype(n)::value>, grid, terms.grad, plan, cells, partials, totals,
             summing_blocks, unmarked);
    }
    merge_sums<T>(plan.runs, partials, sorted.count, longest, totals);
  });
}

}  // namespace embedlab::gpu
