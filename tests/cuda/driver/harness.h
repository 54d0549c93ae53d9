// Memory, a Host and a comparison for running one call on two Backends.
#pragma once

#include <cstdlib>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "common/backend.h"
#include "common/order.h"

namespace driver {

using namespace embedlab;

// Allocations of exact size, so that AddressSanitizer sees any overrun, and full of rubbish.
class Memory {
 public:
  void* allocate(int64_t bytes) {
    void* data = nullptr;
    if (posix_memalign(&data, 64, bytes)) throw std::bad_alloc();
    blocks_.emplace_back(data, free);
    return memset(data, 0xcb, bytes);
  }

 private:
  std::vector<std::shared_ptr<void>> blocks_;
};

struct Result {
  void* data;
  Dtype dtype;
  int64_t bytes;
};

struct Refusal : std::runtime_error {
  using runtime_error::runtime_error;
};

// One call of one Backend, and the results that it produced.
class Call final : public Host {
 public:
  std::vector<Result> results;
  Result coalesced_row{};  // the dtype and size of one coalesced value
  int64_t scratch_bytes = 0;
  int thread_count = 1;

  void* output(Dtype dtype, int64_t bytes) {
    return results.emplace_back(Result{memory_.allocate(bytes), dtype, bytes}).data;
  }

  void* scratch(int64_t bytes) override {
    scratch_bytes += bytes;
    return memory_.allocate(bytes);
  }
  void stage(const char*) override {}
  Coalesced coalesced_output(int64_t count) override {
    auto* keys = static_cast<int64_t*>(output(Dtype::bytes, count * sizeof(int64_t)));
    return {keys, output(coalesced_row.dtype, count * coalesced_row.bytes)};
  }
  int threads() override { return thread_count; }
  void run_workers(int workers, void (*body)(int, void*), void* state) override {
    for (int worker = 0; worker < workers; ++worker) body(worker, state);
  }
  void bad_index(int64_t, int64_t) override { throw Refusal("index"); }
  void bad_offset(int64_t, int64_t) override { throw Refusal("offsets"); }

 private:
  Memory memory_;
};

using Method = std::function<void(const Backend&, Call&)>;

struct Named {
  std::string name;
  Method method;
};

// Bit for bit, except that one NaN is as good as another.
inline bool same_bits(const Result& a, const Result& b) {
  if (a.bytes != b.bytes) return false;
  if (memcmp(a.data, b.data, a.bytes) == 0) return true;
  if (a.dtype == Dtype::bytes) return false;
  bool same = true;
  with_dtype(a.dtype, [&](auto zero) {
    const auto *x = static_cast<const decltype(zero)*>(a.data),
               *y = static_cast<const decltype(zero)*>(b.data);
    for (size_t i = 0; i < a.bytes / sizeof zero; ++i) {
      same &= memcmp(x + i, y + i, sizeof zero) == 0 || (std::isnan(widen(x[i])) && std::isnan(widen(y[i])));
    }
  });
  return same;
}

}  // namespace driver
