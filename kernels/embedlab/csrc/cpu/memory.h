// Zeroing and copying, through the cache or past it.
#pragma once

#include "cpu/parallel.h"

namespace embedlab::cpu {

using Block = Vector<uint64_t, 4>;

// A smaller output is likely to stay in the cache, where its consumer finds it.
constexpr int64_t kStreamingBytes = 12 << 20;
inline bool worth_streaming(int64_t output_bytes) { return output_bytes >= kStreamingBytes; }
// Rows from a small table leave more of the cache to their output: up to twice as much.
inline bool worth_streaming_lookups(int64_t output_bytes, int64_t table_rows, int64_t row_bytes) {
  const int64_t table_bytes =
      std::min(table_rows, kStreamingBytes) * row_bytes;  // an expanded one is endless
  return worth_streaming(std::min(output_bytes, (output_bytes + table_bytes) / 2));
}

// How many rows ahead to prefetch: enough lines in flight to hide DRAM's latency, too few to flood the L1
// cache.
inline int64_t rows_ahead(int64_t row_bytes) {
  return std::clamp<int64_t>(4096 / std::max<int64_t>(row_bytes, 1), 2, 32);
}

// A longer row is enough of a stream for DRAM to serve it best from end to end.
constexpr int64_t kStreamRowBytes = 1024, kMostStreams = 64;

// Where narrow rows repeat, most are cached already, so it takes a longer look to keep as many misses in
// flight.
inline int64_t repeating_rows_ahead(int64_t row_bytes) {
#if defined(__znver2__) || defined(__znver3__)
  // These cores' first TLB holds 64 pages, and a longer look would evict a page before its row is read.
  return row_bytes > kStreamRowBytes ? 16 : 20;
#else
  return row_bytes > kStreamRowBytes ? 16
                                     : std::clamp<int64_t>(8192 / std::max<int64_t>(row_bytes, 1), 32, 64);
#endif
}

// What to prefetch while reading a tile: what lies `offset` bytes past it, in the row that comes `rows`
// later.
struct Lookahead {
  int64_t rows, offset;
};

// For the tile at column `col` of a `group` of rows, which `left` more rows follow. Narrow rows look
// `distance` rows ahead. Wide ones are streams: they look further along themselves, and on into the next
// group.
template <class T>
EMBEDLAB_INLINE Lookahead look_ahead(int64_t cols, int64_t col, int64_t distance, int64_t group,
                                     int64_t left) {
  const int64_t row_bytes = cols * sizeof(T), offset = col * sizeof(T);
  if (row_bytes <= kStreamRowBytes || group < 4 || group > kMostStreams) return {std::min(distance, left), 0};
  const int64_t further = std::min<int64_t>(512, row_bytes / 2);
  return offset + further < row_bytes ? Lookahead{0, further}
                                      : Lookahead{std::min(group, left), further - row_bytes};
}

// The loop's length does not depend on where the span starts, which no branch predictor could guess.
EMBEDLAB_INLINE void prefetch_span(uintptr_t begin, int64_t bytes) {
  for (int64_t at = 0; at < bytes - 1; at += kLine) prefetch(begin + at);
  prefetch(begin + bytes - 1);
}
EMBEDLAB_INLINE void prefetch_span(const void* begin, int64_t bytes) {
  prefetch_span(uintptr_t(begin), bytes);
}

// Streams the whole lines of [to, to + bytes), and leaves the ends to `plain(offset, bytes)`. A line that is
// streamed in parts goes out slowly.
template <class BlockAt, class Plain>
EMBEDLAB_INLINE void stream_span(char* to, int64_t bytes, BlockAt block_at, Plain plain) {
  int64_t done = std::min<int64_t>(-uintptr_t(to) % kLine, bytes);
  if (done) plain(0, done);
  for (; done + kLine <= bytes; done += kLine) {
    const Block first = block_at(done), second = block_at(done + sizeof(Block));
    write(to + done, first, true), write(to + done + sizeof(Block), second, true);
  }
  if (done < bytes) plain(done, bytes - done);
}

inline void stream(char* to, const char* from, int64_t bytes) {
  stream_span(
      to, bytes, [&](int64_t at) { return read<Block>(from + at); },
      [&](int64_t at, int64_t count) { memcpy(to + at, from + at, count); });
}

EMBEDLAB_INLINE void zero(void* target, int64_t bytes, bool streaming) {
  char* to = static_cast<char*>(target);
  if (bytes == 0) return;  // an empty tensor's data is null, which memset may not be given
  if (!streaming) return void(memset(to, 0, bytes));
  stream_span(
      to, bytes, [](int64_t) { return Block{}; },
      [&](int64_t at, int64_t count) { memset(to + at, 0, count); });
}

inline void zero_in_parallel(Host& host, void* target, int64_t bytes) {
  host.stage("embedlab::zero_fill");
  for_ranges(host, ceil_div(bytes, kLine), kLine, [&](int64_t begin, int64_t end) {
    zero(static_cast<char*>(target) + begin * kLine, std::min(end * kLine, bytes) - begin * kLine,
         worth_streaming(bytes));
  });
}

// Calls `body` with a value of `size` bytes, for copies of any dtype.
template <class Body>
void with_size(int size, Body&& body) {
  struct Pair {
    uint64_t words[2];
  };
  switch (size) {
    case 1: return body(uint8_t{});
    case 2: return body(uint16_t{});
    case 4: return body(uint32_t{});
    case 8: return body(uint64_t{});
    default: return body(Pair{});
  }
}

}  // namespace embedlab::cpu
