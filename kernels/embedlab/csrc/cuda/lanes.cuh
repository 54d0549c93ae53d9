// Sums along a row: sample-weight gradients and max_norm.
//
// A thread holds N neighbouring lanes of the 32 that common/order.h lays out, so a team of 32 / N threads
// takes one entry. No thread leaves before its warp's last shuffle: one without an entry just folds no
// columns.
#pragma once

#include "cuda/transpose.cuh"

namespace embedlab::gpu {

template <int N>
struct Team {
  static constexpr int kThreads = kLanes / N;

  int64_t entry = thread_number() / kThreads;
  int member = threadIdx.x % kThreads;
};

// Every thread of the team gets the result.
template <class A, int N, class Merger>
EMBEDLAB_DEVICE A merge_lanes(A (&lanes)[N], Merger merge) {
#pragma unroll
  for (int distance = kLanes / 2; distance >= N; distance /= 2) {
#pragma unroll
    for (int k = 0; k < N; ++k)
      lanes[k] = merge(lanes[k], __shfl_xor_sync(kWholeWarp, lanes[k], distance / N));
  }
#pragma unroll
  for (int distance = N / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (int k = 0; k < distance; ++k) lanes[k] = merge(lanes[k], lanes[k + distance]);
  }
  return lanes[0];
}

template <class T, int N>
EMBEDLAB_KERNEL void dot_kernel(Matrix table, Terms terms, T* out) {
  const Entries& entries = terms.entries;
  const Team<N> team;
  const int64_t i = lesser(team.entry, entries.count - 1), row = checked_row(entries, i);
  const uint32_t source = terms.source(uint32_t(i));
  const Acc<T> factor = clip_of<T>(entries, i);
  const int64_t vectors = team.entry < entries.count && row != entries.padding ? table.cols / N : 0;

  Acc<T> lanes[N] = {};
#pragma unroll 4
  for (int64_t vector = team.member; vector < vectors; vector += team.kThreads) {
    const auto x = Vector<T, N>::load(column_start<T, N>(table, vector) + row * table.row_stride);
    const auto g = terms.load<T, N>(source, vector);
#pragma unroll
    for (int k = 0; k < N; ++k) lanes[k] = fused(clipped<T>(x[k], factor), g[k], lanes[k]);
  }
  Acc<T> sum = merge_lanes(lanes, [](Acc<T> a, Acc<T> b) { return a + b; }) + Acc<T>(0);
  if (team.entry >= entries.count || team.member > 0) return;
  if (entries.frequencies && row != entries.padding) sum /= Acc<T>(entries.frequencies[i]);
  out[i] = narrow<T>(sum);
}

inline void dot(Host& host, const Matrix& table, const Matrix& grad, const Entries& entries, Bags bags,
                void* out) {
  bags.mean = false;
  const Terms terms = bag_terms(host, grad, entries, bags);
  with_vector(table.dtype, std::min(vector_bytes(table), vector_bytes(grad)), [&](auto zero, auto n) {
    using T = decltype(zero);
    launch("dot", dot_kernel<T, decltype(n)::value>, grid_of(entries.count * (kLanes / n)), table, terms,
           static_cast<T*>(out));
  });
}

// True for exactly one of the teams that name a row. Reading first keeps a hot row's atomics few.
EMBEDLAB_DEVICE bool claim(uint32_t* bitmap, int64_t row) {
  const uint32_t bit = 1u << row % 32;
  uint32_t* word = bitmap + row / 32;
  return !(*static_cast<volatile uint32_t*>(word) & bit) && !(atomicOr(word, bit) & bit);
}

// Given `factors`, it stores one per entry. Given `bitmap`, it rescales each row once. Vectors mean a 2-norm.
template <class T, int N>
EMBEDLAB_KERNEL void clip_kernel(Matrix table, Entries entries, NormLimit limit, Acc<T>* factors,
                                 uint32_t* bitmap) {
  using Row = Vector<T, N>;
  const double p = N > 1 ? 2.0 : limit.p;
  const Team<N> team;
  const int64_t row = checked_row(entries, lesser(team.entry, entries.count - 1));
  bool owner = team.entry < entries.count;
  if (bitmap) {
    const uint32_t claims = __ballot_sync(kWholeWarp, owner && team.member == 0 && claim(bitmap, row));
    if (claims == 0) return;
    owner = claims >> (threadIdx.x % kWarp - team.member) & 1;
  }
  const int64_t vectors = owner ? table.cols / N : 0;
  // The table is written here, so it cannot be read through the read-only cache.
  const auto bits_at = [&](int64_t vector) {
    return reinterpret_cast<typename Row::Bits*>(const_cast<T*>(column_start<T, N>(table, vector)) +
                                                 row * table.row_stride);
  };

  double lanes[N];
#pragma unroll
  for (int k = 0; k < N; ++k) lanes[k] = norm_identity(p);
#pragma unroll(N > 1 ? 4 : 1)
  for (int64_t vector = team.member; vector < vectors; vector += team.kThreads) {
    const Row x{*bits_at(vector)};
#pragma unroll
    for (int k = 0; k < N; ++k) lanes[k] = norm_fold(lanes[k], double(x[k]), p);
  }
  const double merged = merge_lanes(lanes, [p](double a, double b) { return norm_merge(a, b, p); });
  const Acc<T> factor = clip_factor<T>(merged, {limit.max_norm, p});
  if (factors && owner && team.member == 0) factors[team.entry] = factor;
  if (!bitmap || factor == 1) return;

  for (int64_t vector = team.member; vector < vectors; vector += team.kThreads) {
    const Row x{*bits_at(vector)};
    Acc<T> values[N];
#pragma unroll
    for (int k = 0; k < N; ++k) values[k] = x[k] * factor;
    store_word(bits_at(vector), Row::rounded(values).bits);
  }
}

inline void clip(const Matrix& table, const Entries& entries, const NormLimit& limit, void* factors,
                 uint32_t* bitmap) {
  with_vector(table.dtype, limit.p == 2 ? vector_bytes(table) : 1, [&](auto zero, auto n) {
    using T = decltype(zero);
    launch("clip", clip_kernel<T, decltype(n)::value>, grid_of(entries.count * (kLanes / n)), table, entries,
           limit, static_cast<Acc<T>*>(factors), bitmap);
  });
}

inline void renorm(Host& host, const Matrix& table, const Entries& entries, const Bags& bags,
                   const NormLimit& limit) {
  const int64_t words = ceil_div(entries.rows, 32);
  uint32_t* bitmap = host.scratch_array<uint32_t>(words);
  // A launch of its own, so that a refused call rescales nothing.
  validate(entries, bags, bitmap, words);
  clip(table, entries, limit, nullptr, bitmap);
}

}  // namespace embedlab::gpu
