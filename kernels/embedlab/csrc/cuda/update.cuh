// An optimizer's step on the rows that a coalesced gradient names. No row comes twice, so one thread reads
// and writes each vector of the table and of its state.
#pragma once

#include "common/updates.h"
#include "cuda/checks.cuh"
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

template <class T, int N, class Updater>
EMBEDLAB_KERNEL void update_kernel(Matrix grad, Entries entries, Update update, Updater updater,
                                   Cells cells) {
  using Columns = Vector<T, N>;
  constexpr int kArrays = Updater::kArrays;
  if (thread_number() >= cells.count) return;
  const auto [i, vector] = cells[thread_number()];
  const Columns gradient = Columns::load(column_start<T, N>(grad, vector) + i * grad.row_stride);
  const int64_t row = checked_row(entries, i);

  // This kernel writes these values, so they bypass the read-only cache.
  using State = Vector<Acc<T>, N>;
  const auto first = [&](int a) { return row * update.arrays[a].row_stride + vector * N; };
  T* const weights = static_cast<T*>(update.arrays[0].data) + first(0);
  const auto state = [&](int a) { return static_cast<Acc<T>*>(update.arrays[a].data) + first(a); };
  const Columns old_weights{*reinterpret_cast<const typename Columns::Bits*>(weights)};
  Acc<T> updated[kArrays][N];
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

inline void update(Host& host, const Matrix& grad, const Entries& entries, const Update& update) {
  if (grad.cols == 0) return validate(entries, {});
  host.stage("embedlab::update");
  const auto width = [](const Matrix& array) { return vector_bytes(array) / array.element_size; };
  int elements = width(grad);
  for (int a = 0; a < arrays_of(update.rule); ++a) elements = std::min(elements, width(update.arrays[a]));
  with_updater(grad.dtype, update, [&](auto zero, auto updater) {
    using T = decltype(zero);
    // One access of the widest array decides how many columns a thread takes.
    using Widest = std::conditional_t<decltype(updater)::kArrays == 1, T, Acc<T>>;
    with_width<Widest>(std::min<int>(elements * sizeof(Widest), 16), [&](auto n) {
      const Cells cells(entries.count, grad.cols / n);
      launch("update", update_kernel<T, decltype(n)::value, decltype(updater)>, grid_of(cells.count), grad,
             entries, update, updater, cells);
    });
  });
}

}  // namespace embedlab::gpu
