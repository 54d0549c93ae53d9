// Zeroing the rows of a dense gradient that no entry names.
//
// The launches that sort and plan wait on latency and leave the memory idle. So each gets extra blocks that
// zero one slice from the front of the output, and the sums later overwrite the rows that they name. Behind
// the slices, the summing launch zeroes only the rows that the plan has not marked. All of it is on one
// stream, which orders each zero before the sum that replaces it.
#pragma once

#include "cuda/vectors.cuh"

namespace embedlab::gpu {

constexpr int kZerosEach = 16;  // stores a thread, so that a block's start is a small part of its time

// What the extra blocks of one launch zero. It starts on a 16-byte border.
struct Slice {
  uint8_t* data;
  int64_t bytes;
  unsigned first_block;

  // Returns false in the blocks that do the launch's own work.
  EMBEDLAB_DEVICE bool zero() const {
    if (blockIdx.x < first_block) return false;
    const int64_t words = bytes / 16;
#pragma unroll 1  // nothing waits for a store, and unrolling would cost the launch registers
    for (int u = 0; u < kZerosEach; ++u) {
      const int64_t word = item_number(blockIdx.x - first_block, kZerosEach, u);
      if (word < words) store_word(reinterpret_cast<Word<16>*>(data) + word, Word<16>{});
    }
    if (blockIdx.x == first_block && threadIdx.x < bytes % 16) data[words * 16 + threadIdx.x] = 0;
    return true;
  }
};

// One byte per output row, which says whether an entry names it. The sort's first kernel clears them, 16 a
// thread.
struct Marks {
  uint8_t* data = nullptr;
  int64_t words = 0;

  EMBEDLAB_DEVICE void clear(int64_t word) const {
    if (word < words) reinterpret_cast<Word<16>*>(data)[word] = {};
  }
};

// The output's vectors from `first` on, of which the summing launch zeroes those in unmarked rows.
struct Unmarked {
  Cells cells;
  int64_t first;
  Marks marks;

  template <class T, int N>
  EMBEDLAB_DEVICE void zero(unsigned block, T* out) const {
    const auto number = [&](int u) { return first + item_number(block, kZerosEach, u); };
    uint8_t marked[kZerosEach];
#pragma unroll
    for (int u = 0; u < kZerosEach; ++u) {
      marked[u] = __ldg(marks.data + cells[lesser(number(u), cells.count - 1)].item);
    }
#pragma unroll
    for (int u = 0; u < kZerosEach; ++u) {
      if (number(u) < cells.count && !marked[u]) Vector<T, N>{}.store(out + number(u) * N);
    }
  }
};

// Shares out the zeroing of one output among the launches of a call.
class ZeroFill {
 public:
  // For an output whose rows are all named.
  ZeroFill() = default;

  // Each of `launches` launches must then call `next_slice`. With `may_mark`, they must also clear and set
  // the marks, and a later one must zero the `unmarked` rows.
  ZeroFill(Host& host, void* out, int64_t rows, int64_t row_bytes, int launches, bool may_mark)
      : out_(static_cast<uint8_t*>(out)), rows_(rows), row_bytes_(row_bytes) {
    constexpr int kLineBytes = 128;  // slices start on cache lines, so that a warp's stores fill them
    const int64_t bytes = rows * row_bytes;
    const int64_t wanted = lesser(tuning.slice_bytes * multiprocessor_count(), ceil_div(bytes, launches));
    slice_bytes_ = ceil_div(wanted, kLineBytes) * kLineBytes;
    sliced_ = lesser(launches * slice_bytes_, bytes);
    if (sliced_ == bytes) return;
    if (may_mark) {
      marks_.words = ceil_div(rows, 16);
      marks_.data = host.scratch_array<uint8_t>(marks_.words * 16);
    } else {
      host.stage("embedlab::zero_fill");
      zero_bytes(out_ + sliced_, bytes - sliced_);
    }
  }

  const Marks& marks() const { return marks_; }

  // Adds the slice's blocks to the grid. They come last, so that the launch's own work starts first.
  Slice next_slice(Grid& grid) {
    const Slice slice{out_ + taken_, lesser(slice_bytes_, sliced_ - taken_),
                      checked_count(grid.blocks, "thread blocks")};
    grid.blocks += ceil_div(slice.bytes, grid.threads * kZerosEach * 16);
    taken_ += slice.bytes;
    return slice;
  }

  // Adds their blocks to the grid.
  Unmarked unmarked(Grid& grid, int vector_bytes) const {
    if (!marks_.data) return {Cells(0, 1), 0, {}};
    const Unmarked rest{Cells(rows_, row_bytes_ / vector_bytes), sliced_ / vector_bytes, marks_};
    grid.blocks += ceil_div(rest.cells.count - rest.first, grid.threads * kZerosEach);
    return rest;
  }

 private:
  uint8_t* out_ = nullptr;
  int64_t rows_ = 0, row_bytes_ = 0;
  int64_t slice_bytes_ = 0;
  int64_t sliced_ = 0, taken_ = 0;  // the bytes of all slices, and of those that a launch has taken
  Marks marks_;
};

// For a kernel whose last parameter is a Slice, and which starts with `if (slice.zero()) return;`.
template <class Kernel, class... Arguments>
void launch_with_slice(const char* name, Kernel kernel, Grid grid, ZeroFill& zeros,
                       const Arguments&... arguments) {
  const Slice slice = zeros.next_slice(grid);
  launch(name, kernel, grid, arguments..., slice);
}

}  // namespace embedlab::gpu
