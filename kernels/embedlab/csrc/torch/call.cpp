#include "torch/call.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/_sparse_coo_tensor_with_dims_and_tensors.h>
#include <ATen/record_function.h>
#include <c10/util/Exception.h>
#include <torch/csrc/stable/c/shim.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace embedlab {
namespace {

std::atomic<const Backend*> backends[2];  // for the CPU and for CUDA
// Builds and installs a device's Backend. If it cannot, it writes why.
void (*load_backend)(bool cuda, char* failure, int64_t capacity) = nullptr;

// OpenMP's omp_set_num_threads, given only where a ForkGuard is needed.
void (*limit_openmp)(int) = nullptr;
thread_local int threads_outside_guard = 0;  // 0 while there is no guard

const Backend* backend_for(c10::Device device) {
  if (!backends[device.is_cuda()]) {
    char failure[4096] = "loading was interrupted";
    if (load_backend) load_backend(device.is_cuda(), failure, sizeof failure);
    TORCH_CHECK(backends[device.is_cuda()], "embedlab cannot load its kernels for ", device, ": ", failure);
  }
  return backends[device.is_cuda()];
}

// glibc maps a block this large afresh each time, and faulting it in 4 KiB at a time costs more than any
// kernel. Memory that an allocator has retained is already resident, and is left as it is.
void ask_for_huge_pages([[maybe_unused]] void* fresh, [[maybe_unused]] size_t size) {
#ifdef __linux__
  if (size < size_t(32) << 20) return;
  const uintptr_t page = sysconf(_SC_PAGESIZE), begin = reinterpret_cast<uintptr_t>(fresh);
  const uintptr_t first = (begin + page - 1) / page * page, bytes = (begin + size - first) / page * page;
  unsigned char resident = 1;
  mincore(reinterpret_cast<void*>(first + bytes / 2 / page * page), page, &resident);
  if (!(resident & 1)) madvise(reinterpret_cast<void*>(first), bytes, MADV_HUGEPAGE);
#endif
}

}  // namespace

ForkGuard::ForkGuard() {
  if (!limit_openmp || threads_outside_guard) return;
  outermost_ = true;
  threads_outside_guard = at::get_num_threads();
  limit_openmp(1);
}

ForkGuard::~ForkGuard() {
  if (outermost_) limit_openmp(std::exchange(threads_outside_guard, 0));
}

Call::Call(const Tensor& on, Op op, int64_t gather_dim)
    : device_(on.device()),
      guard_(device_),
      backend_(backend_for(device_)),
      op_(op),
      gather_dim_(gather_dim) {
  check_storage(on, op == Op::embedding || op == Op::embedding_bag ? "weight or its gradient" : "input");
}

Tensor Call::empty(at::IntArrayRef shape, at::ScalarType dtype) const {
  // Unlike at::empty, these do not fill the memory under the deterministic flag. Kernels write all of it.
  if (device_.is_cuda()) {
    return at::detail::empty_generic(shape, at::detail::getCUDAHooks().getCUDADeviceAllocator(),
                                     c10::DispatchKeySet(c10::DispatchKey::CUDA), dtype, std::nullopt);
  }
  Tensor fresh = at::detail::empty_cpu(shape, dtype);
  ask_for_huge_pages(fresh.data_ptr(), fresh.nbytes());
  return fresh;
}

void Call::check_operand(const Tensor& tensor, const char* name) const {
  EMBEDLAB_REQUIRE(Error, tensor.device() == device_, "Expected all tensors to be on the same device, but ",
                   name, " is on ", tensor.device(), " and the rest on ", device_);
  check_storage(tensor, name);
}

void* Call::scratch(int64_t bytes) {
  if (device_.is_cpu() && bytes <= kSmallScratchBytes - small_scratch_used_)
    return small_scratch_ +
           std::exchange(small_scratch_used_, small_scratch_used_ + ceil_div(bytes, 64) * 64);
  if (device_.is_cuda()) {
    c10::Allocator* allocator = at::detail::getCUDAHooks().getCUDADeviceAllocator();
    return scratch_.emplace_back(allocator->allocate(std::max<int64_t>(bytes, 1))).get();
  }
  void* fresh = scratch_.emplace_back(at::getCPUAllocator()->allocate(bytes)).get();
  ask_for_huge_pages(fresh, bytes);
  return fresh;
}

void Call::stage(const char* name) {
  stage_.reset();
  if (!at::hasCallbacks()) return;
  if (stage_.emplace(at::RecordScope::FUNCTION).isActive()) stage_->before(name);
}

void Call::expect_coalesced(at::IntArrayRef value_shape, at::ScalarType dtype) {
  value_shape_.assign(1, 0);
  value_shape_.append(value_shape.begin(), value_shape.end());
  value_dtype_ = dtype;
}

Coalesced Call::coalesced_output(int64_t count) {
  value_shape_[0] = count;
  coalesced_keys = empty({count}, at::kLong);
  coalesced_values = empty(value_shape_, value_dtype_);
  return {static_cast<int64_t*>(coalesced_keys.data_ptr()), coalesced_values.data_ptr()};
}

int Call::threads() {
  if (at::in_parallel_region()) return 1;
  return limit_openmp ? threads_outside_guard : at::get_num_threads();
}

void Call::run_workers(int workers, void (*body)(int, void*), void* state) {
  if (limit_openmp) {
    std::vector<std::jthread> others;
    for (int worker = 1; worker < workers; ++worker) others.emplace_back(body, worker, state);
    return body(0, state);
  }
  struct Job {
    void (*body)(int, void*);
    void* state;
  } job{body, state};
  // Unlike at::parallel_for, this is compiled into torch, so it needs no OpenMP runtime of our own.
  const auto run = [](int64_t begin, int64_t end, void* context) {
    const Job& job = *static_cast<Job*>(context);
    for (int64_t worker = begin; worker < end; ++worker) job.body(int(worker), job.state);
  };
  TORCH_CHECK(torch_parallel_for(0, workers, 1, run, &job) == AOTI_TORCH_SUCCESS,
              "embedlab: a worker failed");
}

void Call::bad_index(int64_t value, int64_t bound) {
  TORCH_CHECK_INDEX(op_ != Op::embedding, "index out of range in self: input holds ", value,
                    ", and weight has ", bound, " rows");
  TORCH_CHECK(op_ != Op::embedding_bag,
              "embedding_bag: Expected idx >= 0 && idx < num_embeddings, but input takes value ", value,
              " which is not in the valid range [0, ", bound, ")");
  TORCH_CHECK_INDEX(op_ != Op::slices, "index out of range in self: index holds ", value, ", and dimension ",
                    gather_dim_, " has size ", bound);
  TORCH_CHECK_INDEX(op_ != Op::edges, "index out of range: a sender or a receiver is ", value,
                    ", where there are ", bound, " rows");
  TORCH_CHECK_INDEX(op_ != Op::subscript, "index ", value, " is out of bounds for dimension ", gather_dim_,
                    " with size ", bound);
  TORCH_CHECK(false, "index ", value, " is out of bounds for dimension ", gather_dim_, " with size ", bound);
}

void Call::bad_offset(int64_t position, int64_t value) {
  TORCH_CHECK(position != 0,
              "offsets[0] has to be 0, i.e., the first sequence in the mini-batch has to start from "
              "position 0. However, got ",
              value);
  TORCH_CHECK(false, "offsets must not decrease and can not be greater than input's length, but offsets[",
              position, "] is ", value);
}

Dtype dtype_of(const Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kFloat: return Dtype::float32;
    case at::kDouble: return Dtype::float64;
    case at::kHalf: return Dtype::float16;
    case at::kBFloat16: return Dtype::bfloat16;
    default: return Dtype::bytes;
  }
}

void check_storage(const Tensor& tensor, const char* name) {
  if (tensor.numel() == 0) return;
  int64_t last = tensor.storage_offset();
  for (int64_t axis = 0; axis < tensor.dim(); ++axis)
    last += (tensor.sizes()[axis] - 1) * tensor.strides()[axis];
  const size_t needed = (last + 1) * tensor.element_size(),
               held = tensor.storage().data() ? tensor.storage().nbytes() : 0;
  TORCH_CHECK(held >= needed, "the data of ", name, " is not allocated: its shape ", tensor.sizes(),
              " needs ", needed, " bytes, but its storage holds ", held,
              ". Was the storage freed or offloaded?");
}

void check_floating(const Tensor& tensor, const char* name) {
  EMBEDLAB_REQUIRE(Error, is_floating(tensor), "Expected tensor for argument '", name,
                   "' to have one of the following scalar types: Half, BFloat16, Float, Double; but got ",
                   tensor.scalar_type());
}

void check_index_dtype(const Tensor& tensor, const char* name) {
  EMBEDLAB_REQUIRE(Error, is_index_type(tensor.scalar_type()), "Expected dtype int32/int64 for ", name,
                   " (one of the following scalar types: Long, Int), but got ", tensor.scalar_type());
}

void check_table(const Tensor& weight) {
  EMBEDLAB_REQUIRE(Error, weight.dim() == 2, "'weight' must be 2-D, but has ", weight.dim(), " dimensions");
}

void alert_atomic() { at::globalContext().alertNotDeterministic("embedlab's algorithm=\"index_add\""); }

Tensor sparse_coo(const Tensor& indices, const Tensor& values, at::IntArrayRef shape, bool coalesced) {
  return at::_sparse_coo_tensor_with_dims_and_tensors(indices.size(0), values.dim() - 1, shape, indices,
                                                      values, values.options().layout(at::kSparse),
                                                      coalesced);
}

EMBEDLAB_EXPORT void embedlab_install_backend(bool cuda, embedlab_backend_getter get) {
  backends[cuda] = get();
}

EMBEDLAB_EXPORT void embedlab_set_up(decltype(load_backend) load, decltype(limit_openmp) limit) {
  load_backend = load;
  limit_openmp = limit;
}

}  // namespace embedlab
