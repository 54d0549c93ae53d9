// An optimizer's step with a coalesced gradient. No row comes twice, so one thread reads and writes each
// vector of the table and of its state. Where every row takes the step, a thread searches for its row's
// entry.
#pragma once

#include "common/updates.h"
#include "cuda/checks.cuh"
#include "cuda/lanes.cuh"
#include "cuda/vectors.cuh"

namespace embedlab::gpu {

// Only one thread of a warp reports, or an unsorted gradient would send an atomic for every second entry.
EMBEDLAB_KERNEL void ascends_kernel(Entries entries, uint32_t* descends) {
  const int64_t i = lesser(thread_number(), entries.count - 1), row = checked_row(entries, i);
  const unsigned votes = __ballot_sync(kWholeWarp, i > 0 && entries.indices[i - 1] >= row);
  if (votes && threadIdx.x % kWarp == 0) atomicOr(descends, 1u);
}

inline bool ascends(Host& host, const Entries& entries) {
  if (entries.count == 0) return true;
  uint32_t* descends = host.scratch_array<uint32_t>(1);
  zero_bytes(descends, sizeof(uint32_t));
  launch("ascends", ascends_kernel, grid_of(entries.count), entries, descends);
  return read_back(descends) == 0;
}

EMBEDLAB_KERNEL void mark_used_kernel(Entries entries, bool* used) {
  if (thread_number() >= entries.count) return;
  const int64_t row = checked_row(entries, thread_number());
  if (used) used[row] = true;
}

// The position of `row` among ascending entries, or -1.
EMBEDLAB_DEVICE int64_t entry_of(const Entries& entries, int64_t row) {
  int64_t low = 0, high = entries.count;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (entries.indices[middle] < row) low = middle + 1;
    else high = middle;
  }
  return low < entries.count && entries.indices[low] == row ? low : -1;
}

template <class T, int N, class Updater>
EMBEDLAB_KERNEL void update_kernel(Matrix grad, Entries entries, Update update, Updater updater,
                                   Cells cells) {
  using Columns = Vector<T, N>;
  constexpr int kArrays = Updater::kArrays;
  if (thread_number() >= cells.count) return;
  const auto [item, vector] = cells[thread_number()];
  const int64_t row = update.every_row ? item : checked_row(entries, item);
  const bool only_decays = update.used && !update.used[row];
  if (only_decays && updater.kept == 1) return;

  // This kernel writes these values, so they bypass the read-only cache.
  using State = Vector<Acc<T>, N>;
  const auto first = [&](int a) { return row * update.arrays[a].row_stride + vector * N; };
  T* const weights = static_cast<T*>(update.arrays[0].data) + first(0);
  const auto state = [&](int a) { return static_cast<Acc<T>*>(update.arrays[a].data) + first(a); };
  const Columns old_weights{*reinterpret_cast<const typename Columns::Bits*>(weights)};
  Acc<T> updated[kArrays][N];
  if (only_decays) {
#pragma unroll
    for (int k = 0; k < N; ++k) updated[0][k] = old_weights[k] * updater.kept;
    return Columns::rounded(updated[0]).store(weights);
  }

  const int64_t i = update.every_row ? entry_of(entries, row) : item;
  Columns gradient{};
  if (i >= 0) gradient = Columns::load(column_start<T, N>(grad, vector) + i * grad.row_stride);
  if constexpr (kArrays > 1) {
#pragma unroll
    for (int a = 1; a < kArrays; ++a) {
      const State old{*reinterpret_cast<const typename State::Bits*>(state(a))};
#pragma unroll
      for (int k = 0; k < N; ++k) updated[a][k] = old[k];
    }
  }
#pragma unroll
  for (int k = 0; k < N; ++k) {
    Acc<T> x[kArrays] = {old_weights[k]};
#pragma unroll
    for (int a = 1; a < kArrays; ++a) x[a] = updated[a][k];
    updater.template apply<ScalarMath<Acc<T>>>(gradient[k], x);
#pragma unroll
    for (int a = 0; a < kArrays; ++a) updated[a][k] = x[a];
  }
  Columns::rounded(updated[0]).store(weights);
#pragma unroll
  for (int a = 1; a < kArrays; ++a) store_array(state(a), updated[a]);
}

// A team takes one entry, as in lanes.cuh.
template <class T, int N>
EMBEDLAB_KERNEL void update_row_wise_kernel(Matrix grad, Entries entries, Update update,
                                            RowWise<Acc<T>> rule) {
  using Columns = Vector<T, N>;
  const Team<N> team;
  const int64_t i = lesser(team.entry, entries.count - 1), row = checked_row(entries, i);
  const int64_t vectors = team.entry < entries.count ? grad.cols / N : 0;
  const T* const gradient = static_cast<const T*>(grad.data) + i * grad.row_stride;

  Acc<T> lanes[N] = {};
  for (int64_t vector = team.member; vector < vectors; vector += team.kThreads) {
    const Columns g = Columns::load(gradient + vector * N);
#pragma unroll
    for (int k = 0; k < N; ++k) lanes[k] = fused(g[k], g[k], lanes[k]);
  }
  const Acc<T> squares = merge_lanes(lanes, [](Acc<T> a, Acc<T> b) { return a + b; });
  Acc<T>* const state = static_cast<Acc<T>*>(update.arrays[1].data) + row * update.arrays[1].row_stride;
  Acc<T> descent = vectors > 0 && team.member == 0 ? rule.advance(squares, *state) : 0;
  descent = __shfl_sync(kWholeWarp, descent, threadIdx.x % kWarp - team.member);

  for (int64_t vector = team.member; vector < vectors; vector += team.kThreads) {
    T* const weights =
        static_cast<T*>(update.arrays[0].data) + row * update.arrays[0].row_stride + vector * N;
    const Columns g = Columns::load(gradient + vector * N);
    const Columns old{*reinterpret_cast<const typename Columns::Bits*>(weights)};
    Acc<T> updated[N];
#pragma unroll
    for (int k = 0; k < N; ++k) updated[k] = fused(descent, g[k], old[k]);
    Columns::rounded(updated).store(weights);
  }
}

inline void update_row_wise(const Matrix& grad, const Entries& entries, const Update& update) {
  const int bytes = std::min(vector_bytes(grad), vector_bytes(update.arrays[0]));
  with_vector(grad.dtype, bytes, [&](auto zero, auto n) {
    using T = decltype(zero);
    launch("update_row_wise", update_row_wise_kernel<T, decltype(n)::value>,
           grid_of(entries.count * (kLanes / n)), grad, entries, update, RowWise<Acc<T>>(update));
  });
}

inline void update(Host& host, const Matrix& grad, const Entries& entries, const Update& update) {
  if (grad.cols == 0) return validate(entries, {});
  host.stage("embedlab::update");
  if (update.rule == Rule::row_wise) return update_row_wise(grad, entries, update);
  // It also checks the indices, which the search does not.
  if (update.every_row) launch("mark_used", mark_used_kernel, grid_of(entries.count), entries, update.used);
  const auto width = [](const Matrix& array) { return vector_bytes(array) / array.element_size; };
  int elements = width(grad);
  for (int a = 0; a < arrays_of(update.rule); ++a) elements = std::min(elements, width(update.arrays[a]));
  with_updater(grad.dtype, update, [&](auto zero, auto updater) {
    using T = decltype(zero);
    // One access of the widest array decides how many columns a thread takes.
    using Widest = std::conditional_t<decltype(updater)::kArrays == 1, T, Acc<T>>;
    with_width<Widest>(std::min<int>(elements * sizeof(Widest), 16), [&](auto n) {
      const Cells cells(update.every_row ? entries.rows : entries.count, grad.cols / n);
      launch("update", update_kernel<T, decltype(n)::value, decltype(updater)>, grid_of(cells.count), grad,
             entries, update, updater, cells);
    });
  });
}

}  // namespace embedlab::gpu
