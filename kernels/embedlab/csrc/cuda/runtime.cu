#include <algorithm>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "cuda/platform.cuh"

namespace embedlab::gpu {
namespace {

// CUB's calls first report how much scratch they need, then run.
template <class Call>
void run_cub(Host& host, const char* name, Call call) {
  size_t bytes = 0;
  check_status(call(nullptr, bytes), name);
  check_status(call(host.scratch(std::max<int64_t>(bytes, 1)), bytes), name);
}

int device_attribute(cudaDeviceAttr attribute) {
  int device = 0, value = 0;
  check_status(cudaGetDevice(&device), "cudaGetDevice");
  check_status(cudaDeviceGetAttribute(&value, attribute, device), "cudaDeviceGetAttribute");
  return value;
}

}  // namespace

int shared_memory_limit() { return device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin); }

int multiprocessor_count() { return device_attribute(cudaDevAttrMultiProcessorCount); }

void zero_bytes(void* data, int64_t bytes) {
  if (bytes > 0) check_status(cudaMemsetAsync(data, 0, bytes, current_stream()), "cudaMemsetAsync");
}

uint32_t read_back(const uint32_t* value) {
  uint32_t copy = 0;
  const cudaStream_t stream = current_stream();
  check_status(cudaMemcpyAsync(&copy, value, sizeof copy, cudaMemcpyDeviceToHost, stream), "cudaMemcpyAsync");
  check_status(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
  return copy;
}

template <class Key>
void radix_sort(Host& host, Buffers<Key>& keys, Buffers<uint32_t>& values, uint32_t count, int bits) {
  cub::DoubleBuffer<Key> key_pair(keys.current, keys.spare);
  cub::DoubleBuffer<uint32_t> value_pair(values.current, values.spare);
  run_cub(host, "radix_sort", [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, key_pair, value_pair, count, 0, bits,
                                           current_stream());
  });
  if (key_pair.Current() != keys.current) keys.flip();
  if (value_pair.Current() != values.current) values.flip();
}

template void radix_sort(Host&, Buffers<uint32_t>&, Buffers<uint32_t>&, uint32_t, int);
template void radix_sort(Host&, Buffers<uint64_t>&, Buffers<uint32_t>&, uint32_t, int);

void inclusive_sum(Host& host, uint32_t* values, uint32_t count) {
  run_cub(host, "inclusive_sum", [&](void* scratch, size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(scratch, bytes, values, values, count, current_stream());
  });
}

}  // namespace embedlab::gpu
