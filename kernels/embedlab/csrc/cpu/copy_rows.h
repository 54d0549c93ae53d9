// Copies chosen rows to a contiguous output: embedding's forward, and a gather of whole rows.
#pragma once

#include "cpu/memory.h"

namespace embedlab::cpu {

// A row of at least one `Word`, whose last word may overlap the one before.
template <class Word>
EMBEDLAB_INLINE void copy_row(char* to, const char* from, int64_t bytes, uintptr_t coming) {
  prefetch_span(coming, bytes);
  for (int64_t at = 0; at + int64_t(sizeof(Word)) < bytes; at += sizeof(Word))
    write(to + at, read<Word>(from + at));
  write(to + bytes - sizeof(Word), read<Word>(from + bytes - sizeof(Word)));
}

// From this length a row's stores are aligned, as one that crosses a line costs two. In a shorter row, the
// varying length of the loop would cost more.
constexpr int64_t kAlignedRowBytes = 512;

// The same for a row of more than a cache line, which spreads its prefetches among the copies.
EMBEDLAB_INLINE void copy_long_row(char* to, const char* from, int64_t bytes, uintptr_t coming) {
  constexpr int64_t kBlock = sizeof(Block);
  int64_t at = 0;
  if (bytes >= kAlignedRowBytes) write(to, read<Block>(from)), at = -uintptr_t(to) % kBlock, prefetch(coming);
  for (; at + kLine < bytes; at += kLine) {
    prefetch(coming + at);
    write(to + at, read<Block>(from + at));
    write(to + at + kBlock, read<Block>(from + at + kBlock));
  }
  prefetch(coming + at), prefetch(coming + bytes - 1);
  if (bytes - at > kBlock) write(to + at, read<Block>(from + at));
  write(to + bytes - kBlock, read<Block>(from + bytes - kBlock));
}

// rows.at(i) is the checked source of output row i, or null for zeros. rows.address(i) is the same,
// unchecked.
template <class Rows>
void copy_rows(Host& host, const Rows& shared_rows, int64_t count, int64_t row_bytes, int64_t source_rows,
               void* out) {
  host.stage("embedlab::copy");
  const bool streaming = worth_streaming_lookups(count * row_bytes, source_rows, row_bytes);
  for_ranges(host, count, std::max<int64_t>(row_bytes, 32), [&](int64_t begin, int64_t end) {
    const auto each = [=, rows = shared_rows, ahead = rows_ahead(row_bytes)](auto copy) {
      char* to = static_cast<char*>(out) + begin * row_bytes;
      for (int64_t i = begin; i < end; ++i, to += row_bytes) {
        if (const char* from = rows.at(i))
          copy(to, from, row_bytes, rows.address(std::min(i + ahead, end - 1)));
        else zero(to, row_bytes, streaming && row_bytes % kLine == 0);
      }
    };
    const auto by_lines = [&](auto stream) {
      each([](char* to, const char* from, int64_t bytes, uintptr_t coming) EMBEDLAB_LAMBDA {
        for (int64_t at = 0; at < bytes; at += kLine) {
          prefetch(coming + at);
          write(to + at, read<Block>(from + at), decltype(stream)::value);
          write(to + at + sizeof(Block), read<Block>(from + at + sizeof(Block)), decltype(stream)::value);
        }
      });
    };
    const auto by_words = [&]<class Word>(Word) {
      each([](auto... args) EMBEDLAB_LAMBDA { copy_row<Word>(args...); });
    };
    if (row_bytes % kLine == 0) return streaming ? by_lines(std::true_type{}) : by_lines(std::false_type{});
    if (streaming && row_bytes % 16 == 0) {
      return each([](char* to, const char* from, int64_t bytes, uintptr_t coming) EMBEDLAB_LAMBDA {
        prefetch_span(coming, bytes);
        EMBEDLAB_UNROLL_BY(4)
        for (int64_t at = 0; at < bytes; at += 16) write(to + at, read<Vector<uint64_t, 2>>(from + at), true);
      });
    }
    if (row_bytes > kLine) each([](auto... args) EMBEDLAB_LAMBDA { copy_long_row(args...); });
    else if (row_bytes >= 32) by_words(Block{});
    else if (row_bytes >= 16) by_words(Vector<uint64_t, 2>{});
    else if (row_bytes >= 8) by_words(uint64_t{});
    else if (row_bytes >= 4) by_words(uint32_t{});
    else by_words(uint8_t{});
  });
}

}  // namespace embedlab::cpu
