// Bare loops that load one byte from each cache line of a list of pieces. They are bodies for
// torch_parallel_for.
#include "cpu/memory.h"

using namespace embedlab::cpu;

struct Pieces {
  const char* data;
  const int64_t* starts;  // in bytes
  int64_t bytes;
};

// Reads `Streams` pieces side by side, and prefetches `lead` bytes further along each stream.
template <int Streams>
static void read_pieces(int64_t begin, int64_t end, const Pieces pieces, int64_t lead) {
  const int64_t skipped = lead / pieces.bytes, shift = lead % pieces.bytes;
  const auto piece = [&](int64_t i) { return pieces.data + pieces.starts[std::min(i, end - 1)]; };
  char folded = 0;
  for (int64_t i = begin; i < end; i += Streams) {
    const auto read_part = [&](int64_t from, int64_t to, int64_t later, int64_t offset) EMBEDLAB_LAMBDA {
      const char *now[Streams], *coming[Streams];
      for (int s = 0; s < Streams; ++s) now[s] = piece(i + s), coming[s] = piece(i + s + later * Streams);
      for (int64_t at = from; at < to; at += kLine) {
        EMBEDLAB_UNROLL
        for (int s = 0; s < Streams; ++s) prefetch(coming[s] + at + offset), folded ^= now[s][at];
      }
    };
    read_part(0, pieces.bytes - shift, skipped, shift);
    if (shift) read_part(pieces.bytes - shift, pieces.bytes, skipped + 1, shift - pieces.bytes);
    for (int s = 0; pieces.bytes % kLine && s < Streams; ++s) folded ^= piece(i + s)[pieces.bytes - 1];
  }
  [[maybe_unused]] volatile char used = folded;
}

EMBEDLAB_EXPORT void read_one_stream(int64_t begin, int64_t end, const Pieces* pieces) {
  read_pieces<1>(begin, end, *pieces, std::min<int64_t>(4096, 32 * pieces->bytes));
}

EMBEDLAB_EXPORT void read_eight_streams(int64_t begin, int64_t end, const Pieces* pieces) {
  read_pieces<8>(begin, end, *pieces, std::min<int64_t>(512, 4 * pieces->bytes));
}
