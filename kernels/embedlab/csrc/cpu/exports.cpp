// The library's entry points: the Backend, and the sweeps that measure memory bandwidth for the floor.
#include "cpu/kernels.h"
#include "cpu/memory.h"

using namespace embedlab::cpu;

EMBEDLAB_EXPORT const embedlab::Backend* embedlab_cpu_backend() {
  static const Kernels kernels;
  return &kernels;
}

// The sweeps are bodies for torch_parallel_for, over pages of `data`.
EMBEDLAB_EXPORT void embedlab_probe_read(int64_t begin, int64_t end, void* data) {
  // Several streams at once keep more lines in flight than one does, as the kernels' prefetches do.
  constexpr int kStreams = 4;
  const char* from = static_cast<const char*>(data) + begin * kPage;
  const int64_t length = (end - begin) * kPage / kStreams;
  Block folded[kStreams] = {};
  for (int64_t at = 0; at < length; at += kLine) {
    EMBEDLAB_UNROLL
    for (int s = 0; s < kStreams; ++s) {
      const char* line = from + s * length + at;
      prefetch(uintptr_t(line) + 1024);
      folded[s] ^= read<Block>(line) ^ read<Block>(line + sizeof(Block));
    }
  }
  const Block all = folded[0] ^ folded[1] ^ folded[2] ^ folded[3];
  [[maybe_unused]] volatile uint64_t used = all[0] ^ all[1] ^ all[2] ^ all[3];
}

EMBEDLAB_EXPORT void embedlab_probe_write(int64_t begin, int64_t end, void* data) {
  zero(static_cast<char*>(data) + begin * kPage, (end - begin) * kPage, false);
}

EMBEDLAB_EXPORT void embedlab_probe_stream(int64_t begin, int64_t end, void* data) {
  zero(static_cast<char*>(data) + begin * kPage, (end - begin) * kPage, true);
  finish_streaming();
}
