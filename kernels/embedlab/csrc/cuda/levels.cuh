// The upper levels of the summation tree, for runs (a bag, or a row's sorted entries) longer than one chunk.
//
// A piece is the part of a run that one partial result covers: 64 entries at the first level, 4,096 at the
// next. Cut all entries into windows of that size. Within one window starts at most one first piece of a
// longer run, and at most one later piece, so two slots per window hold every partial result without any
// allocation. Each level is a launch of its own, so nothing waits and nothing needs a fence.
#pragma once

#include "cuda/vectors.cuh"

namespace embedlab::gpu {

constexpr int kChunkBits = 6;
static_assert(kChunk == 1 << kChunkBits);

// The run that holds entry 64 w is stored at w. One that is a single chunk may be stored as empty.
struct alignas(16) Run {
  uint32_t begin, end, target;
};

EMBEDLAB_INLINE int64_t window_count(int64_t entries, int bits) {
  return ceil_div(entries, int64_t(1) << bits);
}
EMBEDLAB_INLINE int64_t slot_count(int64_t entries, int bits) { return 2 * window_count(entries, bits); }

EMBEDLAB_DEVICE int64_t slot_of(int64_t begin, int64_t piece, int bits) {
  return 2 * ((begin >> bits) + piece) + (piece == 0);
}

// Up to 64 neighbouring pieces of one run, which one worker merges.
struct Merge {
  Run run;
  int bits;
  int64_t first;
  int count;   // 0 for an idle worker
  bool whole;  // they are all of the run, so the result is final

  EMBEDLAB_DEVICE int64_t input(int k) const { return slot_of(run.begin, first + k, bits); }
  EMBEDLAB_DEVICE int64_t output() const { return slot_of(run.begin, first / kChunk, bits + kChunkBits); }
};

// A merge belongs to the window that starts within its first piece.
EMBEDLAB_DEVICE Merge find_merge(const Run* runs, int64_t window, int bits) {
  const int64_t span = int64_t(1) << bits, position = window << bits;
  const Run run = runs[position >> kChunkBits];
  const int64_t pieces = (run.end - run.begin + span - 1) >> bits;
  if (pieces < 2) return {};
  int64_t first = (position - run.begin) >> bits;
  // No window need start within a short last piece. The one before it, idle otherwise, stands in.
  if (first % kChunk == kChunk - 1 && first + 1 < pieces && position + span >= run.end) ++first;
  if (first % kChunk) return {};
  return {run, bits, first, int(lesser<int64_t>(pieces - first, kChunk)), pieces <= kChunk};
}

// One level's partial results: per slot a row of values, padded to 16 bytes, and for some ops one note.
template <class V>
struct Partials {
  static constexpr int kPerWord = 16 / sizeof(V);

  V* values = nullptr;
  uint32_t* notes = nullptr;
  int64_t pitch = 0;

  static Partials allocate(Host& host, int64_t entries, int bits, int64_t cols, bool noted) {
    const int64_t slots = slot_count(entries, bits), pitch = ceil_div(cols, kPerWord) * kPerWord;
    return {host.scratch_array<V>(slots * pitch), noted ? host.scratch_array<uint32_t>(slots) : nullptr,
            pitch};
  }

  EMBEDLAB_DEVICE V* row(int64_t slot) const { return values + slot * pitch; }
};

// Calls `step(bits, cells, from, to)` for each level that a run of `longest` entries needs.
template <class V, class Step>
void for_each_level(Host& host, Partials<V> from, int64_t entries, int64_t longest, int64_t cols, Step step) {
  for (int bits = kChunkBits; longest > int64_t(1) << bits; bits += kChunkBits) {
    Partials<V> to;
    if (longest > int64_t(kChunk) << bits)
      to = to.allocate(host, entries, bits + kChunkBits, cols, from.notes);
    step(bits, Cells(window_count(entries, bits), from.pitch / from.kPerWord), from, to);
    from = to;
  }
}

// Where finished sums go.
struct Totals {
  void* data;
  int64_t cols;
  const int64_t* places;  // the row of each target, or null where the target is the row
  bool averaged;          // divide by the number of terms: the sum of the notes, or else the run's length

  template <class T>
  EMBEDLAB_DEVICE T* row(uint32_t target) const {
    return static_cast<T*>(data) + (places ? places[target] : int64_t(target)) * cols;
  }
};

template <class T>
EMBEDLAB_KERNEL void merge_sums_kernel(const Run* runs, int bits, Cells cells, Partials<Acc<T>> from,
                                       Partials<Acc<T>> to, Totals totals) {
  if (thread_number() >= cells.count) return;
  const auto [window, word] = cells[thread_number()];
  const Merge merge = find_merge(runs, window, bits);
  if (merge.count == 0) return;

  // The last word's padding is summed along with its columns, and never reaches the output.
  constexpr int N = Partials<Acc<T>>::kPerWord;
  Acc<T> sums[N] = {};
  uint32_t terms = from.notes ? 0 : merge.run.end - merge.run.begin;
#pragma unroll 1
  for (int piece = 0; piece < merge.count; piece += kBatch) {
    Vector<Acc<T>, N> x[kBatch];
    uint32_t notes[kBatch];
#pragma unroll
    for (int u = 0; u < kBatch; ++u) {
      const int64_t slot = merge.input(lesser(piece + u, merge.count - 1));
      x[u] = Vector<Acc<T>, N>::load(from.row(slot) + word * N);
      notes[u] = from.notes ? __ldg(from.notes + slot) : 0;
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
    store_array(to.row(merge.output()) + word * N, sums);
    if (to.notes && word == 0) to.notes[merge.output()] = terms;
    return;
  }
  if (totals.averaged && terms > 0) divide_all(sums, Acc<T>(terms));
  T* out = totals.row<T>(merge.run.target) + word * N;
#pragma unroll
  for (int k = 0; k < N; ++k) {
    if (word * N + k < totals.cols) out[k] = narrow<T>(sums[k]);
  }
}

template <class T>
void merge_sums(Host& host, const Run* runs, const Partials<Acc<T>>& chunks, int64_t entries, int64_t longest,
                const Totals& totals) {
  for_each_level(host, chunks, entries, longest, totals.cols, [&](int bits, Cells cells, auto from, auto to) {
    launch("merge_sums", merge_sums_kernel<T>, grid_of(cells.count), runs, bits, cells, from, to, totals);
  });
}

}  // namespace embedlab::gpu
