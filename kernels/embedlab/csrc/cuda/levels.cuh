// The upper levels of the summation tree, for runs (a bag, or a row's sorted entries) longer than one chunk.
//
// A piece is the part of a run that one partial result covers: 64 entries at the first level, 4,096 at the
// next. Cut all entries into windows of that size. Within one window starts at most one first piece of a
// longer run, and at most one later piece, so two slots per window hold every partial result without any
// allocation.
//
// One launch climbs all levels. A thread merges up to 64 pieces for 16 bytes of columns, stores the result
// and takes a ticket for the merge above. Whoever takes the last ticket does that merge, and the others end.
// So no thread waits, and since a merge reads its pieces in order, it does not matter who does it.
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
  return (entries + (int64_t(1) << bits) - 1) >> bits;
}

EMBEDLAB_DEVICE int64_t slot_of(int64_t begin, int64_t piece, int bits) {
  return 2 * ((begin >> bits) + piece) + (piece == 0);
}

// The pieces of 2^bits entries. Their slots follow those of the level below.
struct Level {
  uint32_t entries;
  int bits = kChunkBits;
  uint32_t first_slot = 0;

  EMBEDLAB_INLINE int64_t windows() const { return window_count(entries, bits); }
  EMBEDLAB_INLINE Level above() const {
    return {entries, bits + kChunkBits, first_slot + 2 * uint32_t(windows())};
  }
  bool splits(int64_t run_length) const { return run_length > int64_t(1) << bits; }

  EMBEDLAB_DEVICE int64_t pieces(const Run& run) const { return window_count(run.end - run.begin, bits); }
  EMBEDLAB_DEVICE int64_t slot(const Run& run, int64_t piece) const {
    return first_slot + slot_of(run.begin, piece, bits);
  }
};

// Up to 64 neighbouring pieces of one run, which one worker merges.
struct Merge {
  Run run;
  Level level;
  int64_t first;
  int count;   // 0 for an idle worker
  bool whole;  // they are all of the run, so the result is final

  static EMBEDLAB_DEVICE Merge starting_at(const Run& run, const Level& level, int64_t first) {
    const int64_t pieces = level.pieces(run);
    return {run, level, first, int(lesser<int64_t>(pieces - first, kChunk)), pieces <= kChunk};
  }

  EMBEDLAB_DEVICE int64_t input(int k) const { return level.slot(run, first + k); }
  EMBEDLAB_DEVICE int64_t output() const { return level.above().slot(run, first / kChunk); }
  // The merge that reads this one's output.
  EMBEDLAB_DEVICE Merge above() const {
    return starting_at(run, level.above(), first / kChunk / kChunk * kChunk);
  }
};

// A merge belongs to the window that starts within its first piece.
EMBEDLAB_DEVICE Merge find_merge(const Run* runs, int64_t window, const Level& level) {
  const int64_t span = int64_t(1) << level.bits, position = window << level.bits;
  const Run run = runs[position >> kChunkBits];
  const int64_t pieces = level.pieces(run);
  if (pieces < 2) return {};
  int64_t first = (position - run.begin) >> level.bits;
  // No window need start within a short last piece. The one before it, idle otherwise, stands in.
  if (first % kChunk == kChunk - 1 && first + 1 < pieces && position + span >= run.end) ++first;
  if (first % kChunk) return {};
  return Merge::starting_at(run, level, first);
}

// How many of a merge's inputs are ready, for each word of its columns.
struct Tickets {
  uint32_t* taken = nullptr;
  int64_t count = 0;

  // A launch before the merges must call this in each of its first `threads` threads.
  EMBEDLAB_DEVICE void clear(int64_t threads) const {
#pragma unroll 1
    for (int64_t i = thread_number(); i < count; i += threads) taken[i] = 0;
  }

  // True for the last of `inputs` threads, which may then load what the others stored before this call.
  EMBEDLAB_DEVICE bool take_last(int64_t i, int inputs) const {
    release_stores();
    if (take_ticket(taken + i) + 1 != uint32_t(inputs)) return false;
    acquire_stores();
    return true;
  }
};

// The partial results of all levels: per slot a row of values, padded to 16-byte words, and for some ops a
// note. A ticket orders only its own word's threads, so above the chunks each word has its own note.
template <class V>
struct Partials {
  static constexpr int kPerWord = 16 / sizeof(V);

  V* values = nullptr;
  uint32_t* notes = nullptr;
  Tickets tickets;  // none if each level is a launch of its own
  int64_t words = 0, chunk_slots = 0;

  // Holds nothing if no run can be longer than a chunk.
  static Partials allocate(Host& host, uint32_t entries, int64_t longest, int64_t cols, bool noted) {
    Level top{entries};
    if (!top.splits(longest)) return {};
    const int64_t chunk_slots = top.above().first_slot, words = ceil_div(cols, kPerWord);
    while (top.splits(longest)) top = top.above();
    const int64_t upper_cells = (top.first_slot - chunk_slots) * words;
    Tickets tickets;
    if (tuning.fold_levels && upper_cells) tickets = {host.scratch_array<uint32_t>(upper_cells), upper_cells};
    return {host.scratch_array<V>(top.first_slot * words * kPerWord),
            noted ? host.scratch_array<uint32_t>(chunk_slots + upper_cells) : nullptr, tickets, words,
            chunk_slots};
  }

  EMBEDLAB_DEVICE V* row(int64_t slot) const { return values + slot * words * kPerWord; }
  EMBEDLAB_DEVICE int64_t upper_cell(int64_t slot, int64_t word) const {
    return (slot - chunk_slots) * words + word;
  }
  EMBEDLAB_DEVICE uint32_t* note(int64_t slot, int64_t word) const {
    return notes + (slot < chunk_slots ? slot : chunk_slots + upper_cell(slot, word));
  }
};

// The body of a merging kernel. Calls `step(merge, word)` for this thread's merge, if it has one, and for
// each above it whose last ticket it takes. `step` must reach the partials through `store_for_grid` and
// `load_from_grid` alone.
template <class V, class Step>
EMBEDLAB_DEVICE void climb(const Run* runs, const Level& level, const Cells& cells,
                           const Partials<V>& partials, Step step) {
  if (thread_number() >= cells.count) return;
  const Cell cell = cells[thread_number()];
  Merge merge = find_merge(runs, cell.item, level);
  if (merge.count == 0) return;
#pragma unroll 1
  do {
    step(merge, cell.vector);
    if (merge.whole || !partials.tickets.taken) return;
    merge = merge.above();
  } while (partials.tickets.take_last(partials.upper_cell(merge.input(0), cell.vector), merge.count));
}

// Calls `start(level, cells)` for each launch that a run of `longest` entries needs.
template <class V, class Start>
void for_each_merge_launch(const Partials<V>& partials, uint32_t entries, int64_t longest, Start start) {
  for (Level level{entries}; level.splits(longest); level = level.above()) {
    start(level, Cells(level.windows(), partials.words));
    if (partials.tickets.taken) return;
  }
}

}  // namespace embedlab::gpu
