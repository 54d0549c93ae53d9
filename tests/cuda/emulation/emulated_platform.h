// What csrc/cuda/platform.cuh and the CUDA built-ins provide, for a host compiler. See scheduler.cpp.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>

#include "common/dtypes.h"

#define __global__ static
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
struct Coordinate {
  unsigned x;
};
inline Coordinate threadIdx, blockIdx, blockDim;

namespace emulation {

void run_grid(const char* name, unsigned blocks, unsigned threads, int shared_bytes,
              const std::function<void()>& kernel);
void note_launch(const char* name);
void* shared_memory();
[[noreturn]] void fail(const char* message);

// Both wait for all threads, and fail unless all come from the same source line.
void sync_block(int line);
const uint64_t* exchange_in_warp(unsigned mask, uint64_t value, int line);

// See handover.cpp.
void hold_store(void* target, const void* value, size_t bytes);
const void* visible_copy(const void* source);
void land_held_stores();
void release_stores();
uint32_t take_ticket(uint32_t* counter);
void acquire_stores();

}  // namespace emulation

inline void __syncthreads(int line = __builtin_LINE()) { emulation::sync_block(line); }
inline void __syncwarp(unsigned mask = ~0u, int line = __builtin_LINE()) {
  emulation::exchange_in_warp(mask, 0, line);
}

inline unsigned __ballot_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
  const uint64_t* votes = emulation::exchange_in_warp(mask, vote, line);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= unsigned(votes[lane]) << lane;
  return ballot;
}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int line = __builtin_LINE()) {
  if (lane < 0 || lane >= 32) emulation::fail("a shuffle names no lane");
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  memcpy(&value, emulation::exchange_in_warp(mask, bits, line) + lane, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance, int line = __builtin_LINE()) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ distance, line);
}

// A device faults on a misaligned access, so this does too, sanitizers or not.
template <class T>
T __ldg(const T* address) {
  if (reinterpret_cast<uintptr_t>(address) % sizeof(T)) emulation::fail("misaligned load");
  return *address;
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(unsigned x) { return __builtin_ffs(x); }
inline uint32_t __umulhi(uint32_t a, uint32_t b) { return uint64_t(a) * b >> 32; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return (unsigned __int128)a * b >> 64; }

inline unsigned atomicAdd(unsigned* x, unsigned value) {
  return __atomic_fetch_add(x, value, __ATOMIC_RELAXED);
}
inline unsigned atomicOr(unsigned* x, unsigned value) {
  return __atomic_fetch_or(x, value, __ATOMIC_RELAXED);
}

template <class T>
T atomicCAS(T* x, T expected, T value) {
  const T old = *x;
  if (old == expected) *x = value;
  return old;
}

namespace embedlab::gpu {

template <class... Parameters, class... Arguments>
void start_kernel(const char* name, void (*kernel)(Parameters...), unsigned blocks, unsigned threads,
                  int shared_bytes, const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096, "too large for a kernel's parameters");
  emulation::run_grid(name, blocks, threads, shared_bytes, [&] { kernel(arguments...); });
}

inline void device_assert(bool holds, const char* message) {
  if (!holds) emulation::fail(message);
}

template <class T>
T* shared_memory() {
  return static_cast<T*>(emulation::shared_memory());
}

inline void compute_now(uint32_t&) {}

template <class W>
void store_word(W* target, W word) {
  if (reinterpret_cast<uintptr_t>(target) % sizeof word) emulation::fail("misaligned store");
  *target = word;
}

template <class W>
void store_for_grid(W* target, W word) {
  if (reinterpret_cast<uintptr_t>(target) % sizeof word) emulation::fail("misaligned store");
  emulation::hold_store(target, &word, sizeof word);
}

using emulation::acquire_stores;
using emulation::release_stores;
using emulation::take_ticket;

template <class W>
W load_from_grid(const W* source) {
  if (reinterpret_cast<uintptr_t>(source) % sizeof(W)) emulation::fail("misaligned load");
  return *static_cast<const W*>(emulation::visible_copy(source));
}

template <class T, int N>
void atomic_add(T* target, const T (&x)[N]) {
  if (reinterpret_cast<uintptr_t>(target) % sizeof x) emulation::fail("misaligned atomic");
  for (int k = 0; k < N; ++k) target[k] = narrow<T>(widen(target[k]) + widen(x[k]));
}

}  // namespace embedlab::gpu
