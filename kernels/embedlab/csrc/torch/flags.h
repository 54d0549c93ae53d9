// The `flags` argument of the primitives. _flags.py reads this file, and exported programs hold the values.
#pragma once

#include <cstdint>

namespace embedlab {

enum Flag : int64_t {
  kBags = 1 << 0,        // entries are pooled: by offsets, or by the rows of 2-D indices
  kLastOffset = 1 << 1,  // the offsets end with one that starts no bag
  kMean = 1 << 2,
  kReadPadding = 1 << 3,    // the value includes the padding row; only the gradient leaves it out
  kFrequency = 1 << 4,      // the value divides each row by its number of lookups
  kGradFrequency = 1 << 5,  // only the table's gradient does
  kSparse = 1 << 6,         // the table's or source's gradient is sparse
  kCoalesce = 1 << 7,
  kAtomic = 1 << 8,
  kSkipEmpty = 1 << 9,    // an index of -1 names nothing
  kArgmax = 1 << 10,      // pool_max also returns the winning rows
  kSlices = 1 << 11,      // the index names whole slices, and a bad one is worded as index_select words it
  kSubscript = 1 << 12,   // the same, worded as x[index] words it
  kAccumulate = 1 << 13,  // a gradient that only joins a dense `.grad` may come as its touched rows
  kSources = 1 << 14,     // interleave also returns where each entry was before
  kStockBags = 1 << 15,  // the call is stock's bag: on a GPU, its offsets and argmax are as in stock's kernel
  kGreatest = 1 << 16,   // the edges are reduced to their maximum
  kLeast = 1 << 17,
  kIncludeSelf = 1 << 18,     // the old value takes part in a mean, a maximum or a minimum
  kScalesReceived = 1 << 19,  // the scales of ties multiply the receiver's row, and not the sender's
  kFused = 1 << 20,           // a compiled graph makes this call in place of stock's ops, so it is counted
  kDisposable = 1 << 21,      // the values that are written into are a fresh copy, which an error may spoil
};

}  // namespace embedlab
