#include "cpu/safeguard.h"

#include <array>
#include <limits>

namespace embedlab::cpu {
namespace {

// A copy is read and written by one core, and takes the values out of the other cores' caches.
constexpr int64_t kIndexBytesPerCopiedByte = 8;

template <class Index>
void check_run(PickCheck check, const Index* at, int64_t count, int64_t stride) {
  // A negative index is a large unsigned one. Blocks of a fixed length are vectorised.
  constexpr int64_t kBlock = 64;
  using Unsigned = std::make_unsigned_t<Index>;
  const uint64_t bound = std::min<uint64_t>(check.check.bound, std::numeric_limits<Index>::max());
  const Unsigned limit = Unsigned(bound);
  int64_t k = 0;
  for (; stride == 1 && k + kBlock <= count; k += kBlock) {
    Unsigned bad = 0;
    EMBEDLAB_UNROLL_BY(4)
    for (int u = 0; u < kBlock; ++u) bad |= -Unsigned(Unsigned(at[k + u]) >= limit);
    for (int u = 0; bad && u < kBlock; ++u) check(at[k + u]);
  }
  for (; k < count; ++k) check(at[k * stride]);
}

struct Axis {
  int64_t size, stride;
};

// The index's axes that do not repeat, innermost first. Those that follow each other in memory become one.
std::array<Axis, 3> axes_of(const Picks& picks) {
  std::array<Axis, 3> axes{{{1, 1}, {1, 0}, {1, 0}}};
  int last = -1;
  for (const Axis axis : {Axis{picks.inner, picks.inner_stride}, Axis{picks.count, picks.along_stride},
                          Axis{picks.outer, picks.outer_stride}}) {
    if (axis.size == 1 || axis.stride == 0) continue;
    if (last >= 0 && axis.stride == axes[last].size * axes[last].stride) axes[last].size *= axis.size;
    else axes[++last] = axis;
  }
  return axes;
}

int64_t stored_indices(const std::array<Axis, 3>& axes) { return axes[0].size * axes[1].size * axes[2].size; }

}  // namespace

void check_picks(Host& host, const Picks& picks) {
  IndexGuard guard(picks.rows);
  const PickCheck check{guard.check(), picks.skip_empty};
  const std::array<Axis, 3> axes = axes_of(picks);
  with_indices(picks.index, [&]<class Index>(const Index* index) {
    for_ranges(host, stored_indices(axes), sizeof(Index) / 2, [&](int64_t begin, int64_t end) {
      for (int64_t count; begin < end; begin += count) {
        const int64_t run = begin / axes[0].size, first = begin % axes[0].size;
        count = std::min(end - begin, axes[0].size - first);
        const int64_t offset = run / axes[1].size * axes[2].stride + run % axes[1].size * axes[1].stride;
        check_run(check, index + offset + first * axes[0].stride, count, axes[0].stride);
      }
    });
  });
  guard.raise_if_failed(host);
}

Safeguard::Safeguard(Host& host, const Picks& picks, const Addend& into, int element_size, bool writes_last)
    : guard_(picks.rows),
      skip_empty_(picks.skip_empty),
      values_(into.data),
      bytes_(picks.outer * picks.rows * picks.inner * element_size) {
  // With no rows, the row 0 that replaces a bad index does not exist.
  if ((into.disposable || writes_last) && picks.rows > 0) return;
  const int64_t index_bytes = stored_indices(axes_of(picks)) * (picks.index.wide ? 8 : 4);
  if (picks.rows == 0 || into.row_stride != picks.inner || bytes_ * kIndexBytesPerCopiedByte > index_bytes)
    check_picks(host, picks);
  else copy_ = memcpy(host.scratch(bytes_), values_, bytes_);
}

void Safeguard::raise_if_failed(Host& host) const {
  if (failed() && copy_) memcpy(values_, copy_, bytes_);
  guard_.raise_if_failed(host);
}

}  // namespace embedlab::cpu
