// The deterministic backward of an elementwise gather. The picks along the gathered axis form a line, and
// lines never share an output element. So short lines need no global sort, and only long ones take it.
#pragma once

#include "cuda/spread.cuh"

namespace embedlab::gpu {

// For lines of at most one chunk, into a zeroed output: the first pick of an element sums all its picks.
template <class T>
EMBEDLAB_KERNEL void short_lines_kernel(Transpose problem, T* out, Sink sink) {
  const Targets& targets = problem.targets;
  if (thread_number() >= targets.entries) return;
  const uint32_t i = uint32_t(thread_number());
  const int64_t target = targets[i];
  if (target == targets.count) return;

  Point<uint32_t> point = targets.axes[i];
  const int64_t row = targets.index[targets.strides(point)];
  const uint32_t own = point.along;
  Acc<T> sum = 0;
  for (point.along = 0; point.along < targets.axes.along.value; ++point.along) {
    if (targets.index[targets.strides(point)] != row) continue;
    if (point.along < own) return;
    sum += problem.terms.load<T, 1>(problem.terms.strides(point), 0)[0];
  }
  if (sink.into.data) sink.add(sink.at<T>(target), sum);
  else out[target] = narrow<T>(sum);
}

// The running sums of one line's output elements. Two levels are enough for 4,096 picks.
template <class A>
struct LineSums {
  A* chunk;         // of the open chunk
  A* total;         // of the closed chunks
  uint8_t* filled;  // terms in the open chunk, plus kChunk once the element has had any

  static constexpr int kBytesPerRow = 2 * sizeof(A) + 1;
};

// Adds 32 picks in lane order. The whole warp calls it. A lane without a pick passes `rows` as its row.
template <class A>
EMBEDLAB_DEVICE void add_picks(const LineSums<A>& sums, uint32_t rows, int bits, uint32_t row, A value) {
  const bool live = row < rows;
  uint32_t peers = live ? kWholeWarp : 0;  // the lanes with the same row
  for (int bit = 0; bit < bits; ++bit) {
    const uint32_t set = __ballot_sync(kWholeWarp, row >> bit & 1);
    peers &= row >> bit & 1 ? set : ~set;
  }
  const int rank = __popc(peers & ((1u << threadIdx.x % kWarp) - 1));
  const int filled = live ? sums.filled[row] % kChunk : 0;
  const uint32_t overflow = __ballot_sync(kWholeWarp, filled + rank >= kChunk);

  A chunk = live ? sums.chunk[row] : 0, next = 0;
  const auto take = [&](int lane) {
    const A term = __shfl_sync(kWholeWarp, value, lane);
    chunk = (peers & ~overflow) >> lane & 1 ? chunk + term : chunk;
    next = (peers & overflow) >> lane & 1 ? next + term : next;
  };
  constexpr int kFewPeers = 4;
  if (__ballot_sync(kWholeWarp, __popc(peers) > kFewPeers)) {
#pragma unroll 8
    for (int lane = 0; lane < kWarp; ++lane) take(lane);
  } else {
    // A lane that has run out of peers takes one that is none, and so adds nothing.
    uint32_t rest = peers;
#pragma unroll
    for (int round = 0; round < kFewPeers; ++round, rest &= rest - 1) take(__ffs(rest ? rest : ~peers) - 1);
  }

  __syncwarp();
  if (live && rank == 0) {
    const int count = filled + __popc(peers);
    if (count >= kChunk) sums.total[row] += chunk;
    sums.chunk[row] = count >= kChunk ? next : chunk;
    sums.filled[row] = uint8_t(count % kChunk + kChunk);
  }
  __syncwarp();
}

// A warp sums one line in shared memory, and the block then writes its lines out, zeros included.
template <class T>
EMBEDLAB_KERNEL void lines_kernel(Transpose problem, uint32_t lines, uint32_t pitch, int bits, T* out,
                                  Sink sink) {
  using A = Acc<T>;
  const Targets& targets = problem.targets;
  const uint32_t rows = uint32_t(targets.bounds.rows), picks = targets.axes.along.value;
  const uint32_t warps = blockDim.x / kWarp, warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  A* const chunks = shared_memory<A>();
  A* const totals = chunks + warps * pitch;
  uint8_t* const filled = reinterpret_cast<uint8_t*>(totals + warps * pitch);
  const LineSums<A> sums{chunks + warp * pitch, totals + warp * pitch, filled + warp * pitch};
  for (uint32_t row = lane; row < rows; row += kWarp) {
    sums.chunk[row] = sums.total[row] = 0;
    sums.filled[row] = 0;
  }
  __syncwarp();

  if (blockIdx.x * warps + warp < lines) {
    const auto line = targets.axes.inner.divide(blockIdx.x * warps + warp);
#pragma unroll 1
    for (uint32_t first = 0; first < picks; first += kBatch * kWarp) {
      const auto point = [&](int u) {
        return Point<uint32_t>{line.quotient, lesser(first + u * kWarp + lane, picks - 1), line.remainder};
      };
      Vector<T, 1> x[kBatch];
#pragma unroll
      for (int u = 0; u < kBatch; ++u) x[u] = problem.terms.load<T, 1>(problem.terms.strides(point(u)), 0);
      int64_t picked[kBatch];
      load_indices(targets.index, picked, [&](int u) { return targets.strides(point(u)); });
      check_indices(targets.bounds, picked);
#pragma unroll
      for (int u = 0; u < kBatch; ++u) {
        const bool live = first + u * kWarp + lane < picks && !targets.bounds.is_skipped(picked[u]);
        if (first + u * kWarp < picks)
          add_picks(sums, rows, bits, live ? uint32_t(picked[u]) : rows, x[u][0]);
      }
    }
  }
  __syncthreads();

  // Neighbouring threads write neighbouring elements: along one line, or across the block's lines.
  const int64_t inner = targets.axes.inner.value;
  const uint32_t own = inner == 1 ? warp : threadIdx.x % warps;
  if (blockIdx.x * warps + own >= lines) return;
  const auto line = targets.axes.inner.divide(blockIdx.x * warps + own);
  const int64_t first = int64_t(line.quotient) * rows * inner + line.remainder;
  for (uint32_t row = inner == 1 ? lane : threadIdx.x / warps; row < rows; row += kWarp) {
    // No sum of unweighted terms is -0, so adding a +0 total or an empty chunk changes no bit.
    const A sum = totals[own * pitch + row] + chunks[own * pitch + row];
    if (!sink.into.data) out[first + row * inner] = narrow<T>(sum);
    else if (filled[own * pitch + row]) sink.add(sink.at<T>(first + row * inner), sum);
  }
}

// Whether all planes have the same index, and it picks whole rows of them, as in x[..., idx] and x[:, idx].
inline bool shares_index(const Picks& picks) {
  return picks.outer > 1 && picks.outer_stride == 0 && (picks.inner == 1 || picks_rows(picks));
}

// Sorts one plane's index, and sums all planes by it. Adding into zeros gives a plain sum's bits.
inline void scatter_planes(Host& host, const Cube& grad, const Picks& picks, void* out, Addend into) {
  Picks plane = picks;
  plane.outer = 1;
  Transpose problem = transpose_of(grad, plane);
  problem.terms.grad.cols *= picks.outer;
  if (!into.data) {
    host.stage("embedlab::zero_fill");
    zero_bytes(out, picks.rows * problem.row_bytes());
    into = {out, picks.inner, 1};
  }
  const Planes planes{Divisor<uint64_t>(picks.inner), grad.outer_stride, picks.rows * into.row_stride};
  sum_dense(host, problem, false, nullptr, {into, {}, planes});
}

// Overwrites `out`, or else adds into `into`.
inline void scatter(Host& host, const Cube& grad, const Picks& picks, void* out, const Addend& into = {}) {
  const bool shared = shares_index(picks) && picks.outer * picks.count > kChunk && picks.rows > 0;
  // The other routes number the terms of all planes in 32 bits.
  const int64_t span =
      picks.outer * std::max(picks.count, grad.outer_stride) + picks.count * grad.along_stride;
  if (shared && span > kMaxCount) return scatter_planes(host, grad, picks, out, into);
  const Transpose problem = transpose_of(grad, picks);
  const Sink sink{into, Divisor<uint64_t>(picks_rows(picks) ? 1 : picks.inner)};
  const auto sum_sorted = [&] {
    if (shared) scatter_planes(host, grad, picks, out, into);
    else sum_dense(host, problem, false, out, sink);
  };
  if (picks_rows(picks) || problem.targets.entries == 0 || picks.count > tuning.line_limit)
    return sum_sorted();
  with_dtype(grad.dtype, [&](auto zero) {
    using T = decltype(zero);
    const int64_t lines = picks.outer * picks.inner, pitch = picks.rows | 1;
    const int64_t fitting = shared_memory_limit() / LineSums<Acc<T>>::kBytesPerRow / pitch;
    // Strided lines share memory sectors with their neighbours, so a block takes more of those.
    const int warps = picks.inner > 1 && fitting >= 8 ? 8 : 4;
    constexpr int kFewPicks = 8;
    if (fitting >= warps && picks.count > kFewPicks) {
      host.stage("embedlab::reduce");
      const Grid grid{ceil_div(lines, warps), warps * kWarp,
                      int(warps * pitch * LineSums<Acc<T>>::kBytesPerRow)};
      launch("lines", lines_kernel<T>, grid, problem, uint32_t(lines), uint32_t(pitch),
             bits_for(picks.rows + 1), static_cast<T*>(out), sink);
    } else if (picks.count <= kChunk) {
      if (!into.data) problem.zero_output(host, out);
      host.stage("embedlab::reduce");
      launch("short_lines", short_lines_kernel<T>, grid_of(problem.targets.entries), problem,
             static_cast<T*>(out), sink);
    } else {
      sum_sorted();
    }
  });
}

}  // namespace embedlab::gpu
