// csrc/cuda/runtime.h on the CPU.
#include <algorithm>
#include <numeric>
#include <vector>

#include "cuda/platform.cuh"

namespace embedlab::gpu {

// An H100's.
int shared_memory_limit() { return 227 << 10; }
int multiprocessor_count() { return 132; }

void zero_bytes(void* data, int64_t bytes) {
  if (bytes == 0) return;
  emulation::note_launch("memset");
  memset(data, 0, bytes);
}

uint32_t read_back(const uint32_t* value) {
  emulation::note_launch("synchronize");
  return *value;
}

// Like CUB's, it looks at no bit beyond `bits`, may end in either buffer and leaves rubbish in the other.
template <class Key>
void radix_sort(Host&, Buffers<Key>& keys, Buffers<uint32_t>& values, uint32_t count, int bits) {
  emulation::note_launch("radix_sort");
  for (int low = 0; low < bits; low += 8) {
    const auto digit = [&](uint32_t i) {
      return keys.current[i] >> low & ((1u << std::min(8, bits - low)) - 1);
    };
    std::vector<uint32_t> starts(257);
    for (uint32_t i = 0; i < count; ++i) ++starts[digit(i) + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (uint32_t i = 0; i < count; ++i) {
      const uint32_t place = starts[digit(i)]++;
      keys.spare[place] = keys.current[i];
      values.spare[place] = values.current[i];
    }
    keys.flip();
    values.flip();
  }
  std::fill_n(keys.spare, count, Key(0xdeadbeef));
  std::fill_n(values.spare, count, 0xdeadbeef);
}

template void radix_sort(Host&, Buffers<uint32_t>&, Buffers<uint32_t>&, uint32_t, int);
template void radix_sort(Host&, Buffers<uint64_t>&, Buffers<uint32_t>&, uint32_t, int);

void inclusive_sum(Host&, uint32_t* values, uint32_t count) {
  emulation::note_launch("inclusive_sum");
  std::partial_sum(values, values + count, values);
}

}  // namespace embedlab::gpu
