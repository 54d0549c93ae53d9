// All that only nvcc understands: the launch syntax, device asserts, shared memory, stores, fences and
// atomics. The tests supply the same names for a host compiler, and so execute every other file here
// unchanged.
#pragma once

#include "common/dtypes.h"
#include "cuda/runtime.h"

#ifndef __CUDACC__
#include "emulated_platform.h"
#else

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#ifdef NDEBUG  // which hides the declaration
extern "C" __host__ __device__ void __assert_fail(const char*, const char*, unsigned, const char*) noexcept
    __attribute__((__noreturn__));
#endif

namespace embedlab::gpu {

inline void check_status(cudaError_t status, const char* name) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or torch's next launch would be blamed
  throw std::runtime_error(std::string("embedlab: CUDA error in ") + name + ": " +
                           cudaGetErrorString(status));
}

template <class... Parameters, class... Arguments>
void start_kernel(const char* name, void (*kernel)(Parameters...), unsigned blocks, unsigned threads,
                  int shared_bytes, const Arguments&... arguments) {
  if (shared_bytes > 48 * 1024) {
    // Always the limit, so that host threads cannot lower it under each other.
    check_status(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_memory_limit()),
        name);
  }
  // clang-format off
  kernel<<<blocks, threads, shared_bytes, current_stream()>>>(arguments...);
  // clang-format on
  check_status(cudaGetLastError(), name);
}

__device__ __forceinline__ void device_assert(bool holds, const char* message) {
  if (!holds) {
    __assert_fail(message, "embedlab", 0, "kernel");
    __trap();
  }
}

template <class T>
__device__ __forceinline__ T* shared_memory() {
  extern __shared__ uint4 block_memory[];
  return reinterpret_cast<T*>(block_memory);
}

// Keeps nvcc from putting off the computation of a value until its first use.
__device__ __forceinline__ void compute_now(uint32_t& value) { asm volatile("" : "+r"(value)); }

// Left to itself, nvcc splits a wide store that follows a branch into 4-byte ones.
template <class W>
__device__ __forceinline__ void store_word(W* target, W w) {
  const size_t address = __cvta_generic_to_global(target);
  if constexpr (sizeof(W) == 16) {
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(w.x), "r"(w.y), "r"(w.z),
                 "r"(w.w)
                 : "memory");
  } else if constexpr (sizeof(W) == 8) {
    asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(address), "r"(w.x), "r"(w.y) : "memory");
  } else {
    *target = w;
  }
}

// Handing a word to another thread of the same launch takes five steps. The writer calls `store_for_grid`,
// `release_stores` and `take_ticket`. The reader takes a later ticket from the same counter, then calls
// `acquire_stores` and `load_from_grid`.
template <class W>
__device__ __forceinline__ void store_for_grid(W* target, W w) {
  store_word(target, w);
}

__device__ __forceinline__ void release_stores() { __threadfence(); }
__device__ __forceinline__ uint32_t take_ticket(uint32_t* counter) { return atomicAdd(counter, 1u); }
__device__ __forceinline__ void acquire_stores() { __threadfence(); }

// Reads L2, which all multiprocessors share. The clobber keeps the compiler from moving it above the fence.
template <class W>
__device__ __forceinline__ W load_from_grid(const W* source) {
  static_assert(sizeof(W) == 16 || sizeof(W) == 4);
  const size_t address = __cvta_generic_to_global(source);
  W w;
  if constexpr (sizeof(W) == 16) {
    asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w.x), "=r"(w.y), "=r"(w.z), "=r"(w.w)
                 : "l"(address)
                 : "memory");
  } else {
    asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(w) : "l"(address) : "memory");
  }
  return w;
}

// Adds N neighbouring elements, each atomically. Hopper does it in one instruction.
template <class T, int N>
__device__ __forceinline__ void atomic_add(T* target, const T (&x)[N]) {
#if __CUDA_ARCH__ >= 900
  if constexpr (std::is_same_v<T, float> && N == 4) {
    atomicAdd(reinterpret_cast<float4*>(target), make_float4(x[0], x[1], x[2], x[3]));
  } else if constexpr (std::is_same_v<T, float> && N == 2) {
    atomicAdd(reinterpret_cast<float2*>(target), make_float2(x[0], x[1]));
  } else if constexpr (sizeof(T) == 2 && N == 8) {
    const uint4 w = bit_cast<uint4>(x);
    const size_t address = __cvta_generic_to_global(target);
    if constexpr (std::is_same_v<T, Half>) {
      asm volatile("red.global.add.noftz.v4.f16x2 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(w.x), "r"(w.y),
                   "r"(w.z), "r"(w.w));
    } else {
      asm volatile("red.global.add.noftz.v4.bf16x2 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(w.x),
                   "r"(w.y), "r"(w.z), "r"(w.w));
    }
  } else if constexpr (sizeof(T) == 2 && N > 1) {
    const size_t address = __cvta_generic_to_global(target);
#pragma unroll
    for (int k = 0; k < N; k += 2) {
      const uint32_t pair = x[k].bits | uint32_t(x[k + 1].bits) << 16;
      if constexpr (std::is_same_v<T, Half>) {
        asm volatile("red.global.add.noftz.f16x2 [%0], %1;" ::"l"(address + 2 * k), "r"(pair));
      } else {
        asm volatile("red.global.add.noftz.bf16x2 [%0], %1;" ::"l"(address + 2 * k), "r"(pair));
      }
    }
  } else
#endif
      if constexpr (sizeof(T) == 2) {
    using Single = std::conditional_t<std::is_same_v<T, Half>, __half, __nv_bfloat16>;
    using Pair = std::conditional_t<std::is_same_v<T, Half>, __half2, __nv_bfloat162>;
    if constexpr (N == 1) {
      atomicAdd(reinterpret_cast<Single*>(target), bit_cast<Single>(x[0]));
    } else {
#pragma unroll
      for (int k = 0; k < N; k += 2) {
        atomicAdd(reinterpret_cast<Pair*>(target + k),
                  bit_cast<Pair>(x[k].bits | uint32_t(x[k + 1].bits) << 16));
      }
    }
  } else {
#pragma unroll
    for (int k = 0; k < N; ++k) atomicAdd(target + k, x[k]);
  }
}

}  // namespace embedlab::gpu

#endif
