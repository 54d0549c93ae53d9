// Adding up the chunk sums of long runs, for bags and for backwards alike. levels.cuh says who adds which.
#pragma once

#include "cuda/levels.cuh"
#include "cuda/sink.cuh"

namespace embedlab::gpu {

// Where finished sums go.
struct Totals {
  void* data;
  int64_t cols;
  const int64_t* places;  // the row of each target, or null where the target is the row
  bool averaged;          // divide by the number of terms: the sum of the notes, or else the run's length
  Sink sink = {};         // takes the place of `data` where sums are added into existing values

  EMBEDLAB_DEVICE int64_t place(uint32_t target) const { return places ? places[target] : int64_t(target); }

  template <class T>
  EMBEDLAB_DEVICE T* row(uint32_t target) const {
    return static_cast<T*>(data) + place(target) * cols;
  }
};

// The last word's padding is summed along with its columns, and never reaches the output.
template <class T>
EMBEDLAB_DEVICE void sum_pieces(const Merge& merge, int64_t word, const Partials<Acc<T>>& partials,
                                const Totals& totals) {
  constexpr int N = Partials<Acc<T>>::kPerWord;
  const auto word_of = [&](int64_t slot) { return reinterpret_cast<Word<16>*>(partials.row(slot)) + word; };
  Acc<T> sums[N] = {};
  uint32_t terms = partials.notes ? 0 : merge.run.end - merge.run.begin;
#pragma unroll 1
  for (int piece = 0; piece < merge.count; piece += kBatch) {
    const auto slot = [&](int u) { return merge.input(lesser(piece + u, merge.count - 1)); };
    Vector<Acc<T>, N> x[kBatch];
    uint32_t notes[kBatch] = {};
#pragma unroll
    for (int u = 0; u < kBatch; ++u) x[u] = {load_from_grid(word_of(slot(u)))};
    if (partials.notes) {
#pragma unroll
      for (int u = 0; u < kBatch; ++u) notes[u] = load_from_grid(partials.note(slot(u), word));
    }
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      const bool live = piece + u < merge.count;
      terms += live ? notes[u] : 0;
#pragma unroll
      for (int k = 0; k < N; ++k) sums[k] = live ? sums[k] + x[u][k] : sums[k];
    }
  }

  if (!merge.whole) {
    store_for_grid(word_of(merge.output()), bit_cast<Word<16>>(sums));
    if (partials.notes) store_for_grid(partials.note(merge.output(), word), terms);
    return;
  }
  if (totals.averaged && terms > 0) divide_all(sums, Acc<T>(terms));
  const Sink& sink = totals.sink;
  T* out = sink.into.data ? sink.at<T>(totals.place(merge.run.target)) : totals.row<T>(merge.run.target);
#pragma unroll
  for (int k = 0; k < N; ++k) {
    const int64_t column = word * N + k;
    if (column >= totals.cols) continue;
    if (sink.into.data) sink.add(out + sink.planes.sum_offset(column), sums[k]);
    else out[column] = narrow<T>(sums[k]);
  }
}

template <class T>
EMBEDLAB_KERNEL void merge_sums_kernel(const Run* runs, Level level, Cells cells, Partials<Acc<T>> partials,
                                       Totals totals) {
  climb(runs, level, cells, partials,
        [&](const Merge& merge, int64_t word) { sum_pieces<T>(merge, word, partials, totals); });
}

template <class T>
void merge_sums(const Run* runs, const Partials<Acc<T>>& partials, uint32_t entries, int64_t longest,
                const Totals& totals) {
  for_each_merge_launch(partials, entries, longest, [&](const Level& level, const Cells& cells) {
    launch("merge_sums", merge_sums_kernel<T>, grid_of(cells.count), runs, level, cells, partials, totals);
  });
}

}  // namespace embedlab::gpu
