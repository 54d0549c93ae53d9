// Keeps a bad index from changing existing values, for the kernels that write as they go.
#pragma once

#include "cpu/picks.h"

namespace embedlab::cpu {

// Raises if any index is bad. One that repeats along an axis is read once.
void check_picks(Host&, const Picks&);

// It checks the whole index beforehand or, where that is cheaper, keeps a copy of the values to put back.
// Either way the kernel must pass each index through `check`.
class Safeguard {
 public:
  // A kernel that `writes_last`, and only if it has not `failed`, needs neither.
  Safeguard(Host&, const Picks&, const Addend&, int element_size, bool writes_last = false);

  PickCheck check() { return {guard_.check(), skip_empty_}; }
  bool failed() const { return guard_.failed(); }
  void raise_if_failed(Host&) const;

 private:
  IndexGuard guard_;
  bool skip_empty_;
  void *values_, *copy_ = nullptr;
  int64_t bytes_;
};

}  // namespace embedlab::cpu
