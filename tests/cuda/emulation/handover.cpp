// The weakest memory that a device may have, for words that one thread hands to another within a launch.
//
// Such a word reaches memory only when the launch ends, so an ordinary or read-only load gets what was there
// before. `load_from_grid` gets it earlier only after all five steps in order: the writer stored it, released
// it and took a ticket, and the reader took a later ticket from that counter and acquired.
#include <unordered_map>
#include <vector>

#include "cuda/platform.cuh"

namespace emulation {
namespace {

struct Ticket {
  const uint32_t* counter = nullptr;
  uint32_t number = 0;
};

struct HeldWord {
  uint4 value;
  size_t bytes;
  uint64_t writer;
  Ticket announced;
};

struct ThreadView {
  std::vector<void*> stored, released;
  Ticket taken, acquired;
};

std::unordered_map<const void*, HeldWord> held;
std::unordered_map<uint64_t, ThreadView> views;

uint64_t this_thread() { return uint64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

bool is_visible(const HeldWord& word) {
  if (word.writer == this_thread()) return true;
  const Ticket& acquired = views[this_thread()].acquired;
  return acquired.counter && acquired.counter == word.announced.counter &&
         acquired.number > word.announced.number;
}

}  // namespace

void hold_store(void* target, const void* value, size_t bytes) {
  const auto [word, fresh] = held.try_emplace(target, HeldWord{{}, bytes, this_thread(), {}});
  if (!fresh) fail("a handed-over word was stored twice in one launch");
  memcpy(&word->second.value, value, bytes);
  views[this_thread()].stored.push_back(target);
}

const void* visible_copy(const void* source) {
  if (held.empty()) return source;
  const auto word = held.find(source);
  return word != held.end() && is_visible(word->second) ? &word->second.value : source;
}

void land_held_stores() {
  if (views.empty()) return;
  for (const auto& [target, word] : held) memcpy(const_cast<void*>(target), &word.value, word.bytes);
  held.clear();
  views.clear();
}

void release_stores() {
  ThreadView& view = views[this_thread()];
  view.released.insert(view.released.end(), view.stored.begin(), view.stored.end());
  view.stored.clear();
}

uint32_t take_ticket(uint32_t* counter) {
  ThreadView& view = views[this_thread()];
  view.taken = {counter, (*counter)++};
  for (void* target : view.released) held.at(target).announced = view.taken;
  view.released.clear();
  return view.taken.number;
}

void acquire_stores() {
  ThreadView& view = views[this_thread()];
  view.acquired = view.taken;
}

}  // namespace emulation
