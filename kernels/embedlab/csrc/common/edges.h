// The operands and the arithmetic of the kernels that move rows along a graph's edges, or choose among terms.
#pragma once

#include "common/order.h"

namespace embedlab {

// What each edge carries: a row of some values, of which each of `heads` equal parts has a weight.
struct Senders {
  Indices rows{};                 // null data: edge e carries row e
  int64_t bound = 0;              // a valid row lies in [0, bound)
  const void* weights = nullptr;  // contiguous (edges, heads), in the storage dtype; null where all are 1
  int64_t heads = 1;

  EMBEDLAB_INLINE int64_t operator[](int64_t e) const { return rows.data ? rows[e] : e; }

  template <class T>
  EMBEDLAB_INLINE Acc<T> weight(int64_t e, int64_t head) const {
    return weights ? widen(static_cast<const T*>(weights)[e * heads + head]) : Acc<T>(1);
  }
};

// Where an edge took part in a maximum or minimum: the columns in which its sender's row of `sent` equals its
// receiver's row of `received`. Both have contiguous columns. Elsewhere its term is multiplied by 0.
struct Ties {
  Matrix sent{}, received{};     // null data: every column takes part
  const void* scales = nullptr;  // laid out as weights. They multiply one of the two rows, which is rounded
  bool scales_received = false;

  // The factor of the received row, or of the sent one.
  template <class T>
  EMBEDLAB_INLINE Acc<T> scale(int64_t place, bool of_received) const {
    return scales && of_received == scales_received ? widen(static_cast<const T*>(scales)[place]) : Acc<T>(1);
  }
};

// Edge e goes from row senders[e] to row receivers.indices[e]. The receivers have no padding or options.
struct Edges {
  Senders senders;
  Entries receivers;
  Ties ties;

  // For checking the senders. It has no entries where they are not listed.
  Entries listed_senders() const {
    return {senders.rows, senders.rows.data ? receivers.count : 0, senders.bound, -1};
  }
};

// Which of an element's terms it becomes.
enum class Choice : int { last, greatest, least };

// The greater of two values, or with `least` the lesser. A NaN beats every number and +0 is greater than -0,
// so the order of the terms changes no bit.
template <class A>
EMBEDLAB_INLINE A extreme(A a, A b, bool least) {
  using Bits = std::conditional_t<sizeof(A) == 8, uint64_t, uint32_t>;
  const Bits x = bit_cast<Bits>(a), y = bit_cast<Bits>(b);
  if (a == b) return bit_cast<A>(least ? x | y : x & y);
  return (least ? a < b : a > b) || a != a ? a : b;
}

}  // namespace embedlab
