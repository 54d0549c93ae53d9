// What the launchers need from the CUDA runtime and CUB. All of it runs on torch's current stream.
#pragma once

#include <cstdint>

#include "common/backend.h"

struct CUstream_st;

namespace embedlab::gpu {

// Two arrays of one size, of which `current` holds the data.
template <class T>
struct Buffers {
  T* current;
  T* spare;

  void flip() { *this = {spare, current}; }
};

CUstream_st* current_stream();

// The most dynamic shared memory that a block may ask for on the current device.
int shared_memory_limit();

int multiprocessor_count();

void zero_bytes(void* data, int64_t bytes);

// Waits for the stream, so only the paths of sparse gradients call it.
uint32_t read_back(const uint32_t* value);

// Stable, on the low `bits` of each key. Key is uint32_t or uint64_t.
template <class Key>
void radix_sort(Host&, Buffers<Key>& keys, Buffers<uint32_t>& values, uint32_t count, int bits);

void inclusive_sum(Host&, uint32_t* values, uint32_t count);

}  // namespace embedlab::gpu
