// Runs a grid on the CPU: one block at a time, each thread on a fiber, blocks and threads in random order.
// A thread runs until it ends or must wait, so a missing barrier or a race between blocks changes the result.
#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "cuda/platform.cuh"

// Null unless AddressSanitizer is in the process. It must be told when the stack changes.
extern "C" __attribute__((weak)) void __sanitizer_start_switch_fiber(void**, const void*, size_t);
extern "C" __attribute__((weak)) void __sanitizer_finish_switch_fiber(void*, const void**, size_t*);

namespace emulation {
namespace {

constexpr size_t kStackBytes = 256 << 10;

struct Fiber {
  void* registers[5];
  const void* stack = nullptr;
  size_t stack_bytes = 0;
  bool started = false;
  unsigned thread = 0;
};

struct Barrier {
  std::vector<Fiber*> waiting;
  int line = 0;
  uint64_t offered[32], exchanged[32];
};

struct Abandoned {};

std::mutex device;
uint64_t dice = 1;
std::string launches, failure;
const std::function<void()>* kernel;
std::vector<uint4> shared;
std::vector<unsigned> unstarted;
std::vector<Fiber*> idle, runnable;
Barrier block_barrier, warp_barriers[32];
Fiber scheduler, *running = &scheduler;

void fiber_main();

void arrive() {
  if (!__sanitizer_finish_switch_fiber) return;
  // Fibers are only ever entered from the scheduler, which is how its stack becomes known.
  if (running == &scheduler) __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
  else __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_bytes);
}

[[gnu::noinline, gnu::no_sanitize_address]] void jump(Fiber* to) {
  if (to->started) __builtin_longjmp(to->registers, 1);
  to->started = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {const_cast<void*>(to->stack), 0, to->stack_bytes};
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

// swapcontext would make a system call at each switch.
[[gnu::noinline, gnu::no_sanitize_address]] void switch_to(Fiber* to) {
  Fiber* from = running;
  from->started = true;
  running = to;
  void* fake_stack;
  if (__sanitizer_start_switch_fiber) __sanitizer_start_switch_fiber(&fake_stack, to->stack, to->stack_bytes);
  if (!__builtin_setjmp(from->registers)) jump(to);
  arrive();
}

// Every start and switch of a thread draws once, so this is a bare linear congruence with no division.
size_t draw_below(size_t bound) {
  dice = dice * 6364136223846793005u + 1442695040888963407u;
  return (dice >> 32) * bound >> 32;
}

template <class T>
T take(std::vector<T>& items, size_t among_last) {
  std::swap(items[items.size() - 1 - draw_below(std::min(among_last, items.size()))], items.back());
  const T item = items.back();
  items.pop_back();
  return item;
}

void fiber_main() {
  arrive();
  for (;;) {
    try {
      while (!unstarted.empty() && failure.empty()) {
        threadIdx.x = running->thread = take(unstarted, unstarted.size());
        (*kernel)();
      }
    } catch (const Abandoned&) {
    }
    idle.push_back(running);
    switch_to(&scheduler);
  }
}

void release(Barrier& barrier) {
  runnable.insert(runnable.end(), barrier.waiting.begin(), barrier.waiting.end());
  barrier.waiting.clear();
}

void wait(Barrier& barrier, size_t threads, int line) {
  if (!barrier.waiting.empty() && barrier.line != line) fail("threads diverged at a barrier or shuffle");
  barrier.line = line;
  barrier.waiting.push_back(running);
  if (barrier.waiting.size() == threads) {
    std::copy_n(barrier.offered, 32, barrier.exchanged);
    release(barrier);
  }
  switch_to(&scheduler);
  if (!failure.empty()) throw Abandoned{};
  threadIdx.x = running->thread;
}

void run_block() {
  unstarted.resize(blockDim.x);
  std::iota(unstarted.begin(), unstarted.end(), 0);
  std::fill(shared.begin(), shared.end(), uint4{0xa5a5a5a5, 0x7fc0dead, 0xa5a5a5a5, 0x7fc0dead});
  // In half of the blocks the warp that ran last runs on, and so gets far ahead of the others.
  const size_t choice = draw_below(2) ? 16 : blockDim.x;
  for (;;) {
    if (!runnable.empty()) {
      switch_to(take(runnable, choice));
    } else if (!unstarted.empty() && failure.empty()) {
      if (idle.empty()) idle.push_back(new Fiber{{}, new char[kStackBytes], kStackBytes});
      switch_to(take(idle, 1));
    } else {
      release(block_barrier);
      for (Barrier& barrier : warp_barriers) release(barrier);
      if (runnable.empty()) return;
      if (failure.empty()) failure = "threads wait at a barrier or shuffle that others never reach";
    }
  }
}

}  // namespace

void run_grid(const char* name, unsigned blocks, unsigned threads, int shared_bytes,
              const std::function<void()>& body) {
  if (blocks == 0 || threads == 0 || threads % 32 || threads > 256 ||
      shared_bytes > embedlab::gpu::shared_memory_limit()) {
    throw std::logic_error(std::string("invalid launch of ") + name);
  }
  note_launch(name);
  const std::lock_guard lock(device);
  failure.clear();
  kernel = &body;
  shared = std::vector<uint4>((shared_bytes + 15) / 16);
  blockDim.x = threads;
  std::vector<unsigned> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  while (!order.empty() && failure.empty()) {
    blockIdx.x = take(order, order.size());
    run_block();
  }
  land_held_stores();
  if (!failure.empty())
    throw std::runtime_error("device-side assert triggered in " + (name + (": " + failure)));
}

void note_launch(const char* name) {
  const std::lock_guard lock(device);
  if (launches.size() > 1 << 20) launches.clear();  // nobody is reading it
  launches += launches.empty() ? name : std::string(" ") + name;
}

void* shared_memory() { return shared.data(); }

void fail(const char* message) {
  failure = message;
  throw Abandoned{};
}

void sync_block(int line) { wait(block_barrier, blockDim.x, line); }

const uint64_t* exchange_in_warp(unsigned mask, uint64_t value, int line) {
  if (mask != ~0u) fail("only whole warps are emulated");
  Barrier& barrier = warp_barriers[threadIdx.x / 32];
  barrier.offered[threadIdx.x % 32] = value;
  wait(barrier, 32, line);
  return barrier.exchanged;
}

}  // namespace emulation

// The names of all that was sent to the device since the last call, separated by spaces.
EMBEDLAB_EXPORT const char* embedlab_emulated_launches() {
  static std::string reported;
  const std::lock_guard lock(emulation::device);
  reported = std::move(emulation::launches);
  emulation::launches.clear();
  return reported.c_str();
}
