// The elementwise scatter for outputs whose strips are too large for the cache, or too few to share.
//
// Each term travels with its output element in one word. One partition by the element's top bits gives each
// tile of the output its terms in source order; a worker adds them up in its cache and writes the tile once.
#include "cpu/chunked_sums.h"
#include "cpu/partition.h"
#include "cpu/scatter.h"

namespace embedlab::cpu {
namespace {

constexpr int kTermBits = 32;
constexpr int kTileBits = 14;  // smaller tiles suit the cache, but each costs a visit to every block
constexpr int64_t kRun = 32;   // elements that are found untouched, or drained, together

struct Tiling {
  int64_t size;  // of the output; also the element of a term that names none
  int workers, bits;

  Tiling(Host& host, const Cube& grad, const Picks& picks)
      : size(picks.outer * picks.rows * picks.inner),
        workers(workers_for(host, element_count(picks) * kBytesPerPick + size * grad.element_size)) {
    const int digit_bits =
        std::min(std::max(bits_for(size + 1) - kTileBits, bits_for(8 * workers)), kMaxDigitBits);
    bits = std::max(bits_for(size + 1) - digit_bits, bits_for(kRun));
  }

  int64_t slots() const { return int64_t(1) << bits; }
  int64_t tiles() const { return ceil_div(size, slots()); }
};

// Writes `count` finished sums, and leaves them and their counts zero.
template <class T>
void write_tile(T* to, float* sums, uint8_t* counts, int64_t count, bool streaming) {
  int64_t c = 0;
  for (; c + kRun <= count; c += kRun) {
    const Block touched = read<Block>(counts + c);
    if (touched[0] | touched[1] | touched[2] | touched[3]) {
      drain(to + c, sums + c, kRun, streaming);
      write(counts + c, Block{});
    } else {
      EMBEDLAB_UNROLL
      for (size_t k = 0; k < kRun; k += sizeof(Block) / sizeof(T)) write(to + c + k, Block{}, streaming);
    }
  }
  drain(to + c, sums + c, count - c, false);
}

template <class T>
Partition partition_terms(Host& host, const Cube& grad, const Picks& picks, const Tiling& tiling) {
  host.stage("embedlab::sort");
  IndexGuard guard(picks.rows);
  const auto fill = [&](uint64_t* words, int64_t begin, int64_t end) {
    const auto word = [size = tiling.size, data = static_cast<const T*>(grad.data)](
                          int64_t element, int64_t, int64_t offset) EMBEDLAB_LAMBDA {
      return uint64_t(element < 0 ? size : element) << kTermBits | bit_cast<uint32_t>(widen(data[offset]));
    };
    list_elements(picks, grad, {guard.check(), picks.skip_empty}, begin, end, words, word);
  };
  const int64_t count = element_count(picks);
  const Digit digit{kTermBits + tiling.bits, bits_for((tiling.size >> tiling.bits) + 1)};
  Partition partition(host, workers_for(host, count * 8), count, digit, fill,
                      host.scratch_array<uint64_t>(count), nullptr);
  guard.raise_if_failed(host);
  return partition;
}

template <class T>
void add_tiles(Host& host, const Partition& partition, const Tiling& tiling, const Output& output) {
  using Sums = ChunkedSums<float>;
  host.stage("embedlab::reduce");
  const int64_t slots = tiling.slots(), tiles = tiling.tiles();
  Accumulators<float> all(host, tiling.workers, slots);
  // Each tile has its own part of one list, so that a hot tile's room is not set aside for every worker.
  char* const spills = host.scratch_array<char>(Sums::spill_bytes(partition.start(tiles)));
  const bool streaming = worth_streaming(tiling.size * sizeof(T));

  for_tasks(host, tiling.workers, tiles, [&](int64_t tile, int worker) {
    T* const to = static_cast<T*>(output.data) + tile * slots;
    const int64_t count = std::min(slots, tiling.size - tile * slots);
    if (partition.size(tile) == 0) return zero(to, output.adds ? 0 : count * sizeof(T), streaming);
    Sums sums = all.of(worker, spills + Sums::spill_bytes(partition.start(tile)));
    const auto add = [&, mask = slots - 1](uint64_t word) EMBEDLAB_LAMBDA {
      sums.add(word >> kTermBits & mask, bit_cast<float>(uint32_t(word)));
    };
    partition.for_pieces(tile, [&](const uint64_t* at, const uint64_t* end) EMBEDLAB_LAMBDA {
      for (; at + 4 <= end; at += 4) {
        const uint64_t words[] = {at[0], at[1], at[2], at[3]};
        EMBEDLAB_UNROLL
        for (const uint64_t word : words) add(word);
      }
      for (; at < end; ++at) add(*at);
    });
    sums.finish();
    if (output.adds) drain_into(to, 1, float(output.alpha), sums.sums(), sums.counts(), count);
    else write_tile(to, sums.sums(), sums.counts(), count, streaming);
    // Only the last tile is short. Its ragged end, and the slot of terms that name nothing, are left to
    // clear.
    if (count < slots) sums.clear(slots);
  });
}

}  // namespace

std::optional<int64_t> tile_slots(Host& host, const Cube& grad, const Picks& picks) {
  const Tiling tiling(host, grad, picks);
  if (grad.element_size > 4 || tiling.size >= int64_t(1) << (64 - kTermBits)) return {};
  return tiling.workers * tiling.slots();
}

void scatter_tiles(Host& host, const Cube& grad, const Picks& picks, const Output& output) {
  const Tiling tiling(host, grad, picks);
  with_dtype(grad.dtype, [&]<class T>(T) {
    if constexpr (sizeof(T) <= 4)
      add_tiles<T>(host, partition_terms<T>(host, grad, picks, tiling), tiling, output);
  });
}

}  // namespace embedlab::cpu
