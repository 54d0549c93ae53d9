// Adds along many lines that all have the same index.
//
// The index is checked once, and its distinct values are numbered once. Four lines then go together, as the
// lanes of one accumulator for each number, so they share the work of finding it and counting its terms.
#include "cpu/chunked_sums.h"
#include "cpu/safeguard.h"
#include "cpu/scatter.h"

namespace embedlab::cpu {
namespace {

struct Numbering {
  const int32_t* slots;  // for each pick
  const int64_t* named;  // for each slot, the offset of its element in a line
  int64_t count;
};

Numbering number_picks(Host& host, const Picks& picks, int64_t stride) {
  check_picks(host, picks);
  int32_t* const slots = host.scratch_array<int32_t>(picks.count + picks.rows);
  int32_t* const slot_of = slots + picks.count;  // only the rows that are named are ever touched
  int64_t* const named = host.scratch_array<int64_t>(std::min(picks.count, picks.rows) + 1);
  int32_t count = 0;
  with_indices(picks.index, [&, size = picks.count, step = picks.along_stride](const auto* index) {
    if (picks.rows <= size) std::fill_n(slot_of, picks.rows, INT32_MAX);
    else
      for (int64_t j = 0; j < size; ++j) slot_of[index[j * step]] = INT32_MAX;
    for (int64_t j = 0; j < size; ++j) {  // without a branch, as first uses are unpredictable
      const int64_t row = index[j * step];
      const int32_t slot = slots[j] = slot_of[row] = std::min(slot_of[row], count);
      named[count] = row * stride;
      count += slot == count;
    }
  });
  return {slots, named, count};
}

template <class T>
void add_shared(Host& host, const Cube& terms, const Picks& picks, const Addend& into) {
  using A = Acc<T>;
  using Sums = ChunkedSums<A, true>;
  using Lanes = Simd<T, kLinesTogether * sizeof(A)>;
  using Value = typename Lanes::Value;
  const Numbering numbering = number_picks(host, picks, into.row_stride);
  const int64_t groups = ceil_div(picks.outer, kLinesTogether),
                bytes = element_count(picks) * kBytesPerPick / 2;
  const int workers = int(std::min<int64_t>(workers_for(host, bytes), groups));
  const int64_t tasks = std::min(groups, tasks_for(workers, bytes));
  Accumulators<A, true> all(host, workers, numbering.count, kLinesTogether);
  const PerWorker<char> spills(host, workers, Sums::spill_bytes(picks.count, kLinesTogether));

  for_tasks(host, workers, tasks, [&](int64_t task, int worker) {
    const auto [slots, named, distinct] = numbering;  // copies that the stores below cannot alias
    const int64_t count = picks.count, step = terms.along_stride;
    const Value alpha = Lanes::splat(A(into.alpha));
    for (int64_t group = share(groups, task, tasks); group < share(groups, task + 1, tasks); ++group) {
      const T* from[kLinesTogether];
      T* to[kLinesTogether];
      EMBEDLAB_UNROLL
      for (int lane = 0; lane < kLinesTogether; ++lane) {  // spare lanes repeat the last line
        const int64_t o = std::min(group * kLinesTogether + lane, picks.outer - 1);
        from[lane] = static_cast<const T*>(terms.data) + o * terms.outer_stride;
        to[lane] = static_cast<T*>(into.data) + o * picks.rows * into.row_stride;
      }
      const auto across = [](const auto& lines, int64_t at) EMBEDLAB_LAMBDA {
        if constexpr (sizeof(T) > 2) {
          return Value{lines[0][at], lines[1][at], lines[2][at], lines[3][at]};
        } else {
          const Vector<uint16_t, 8> bits{lines[0][at].bits, lines[1][at].bits, lines[2][at].bits,
                                         lines[3][at].bits};
          return Lanes::load(reinterpret_cast<const T*>(&bits));
        }
      };
      Sums sums = all.of(worker, spills[worker]);
      for (int64_t j = 0; j < count; ++j) sums.add_vector(slots[j], across(from, j * step));
      sums.finish();
      A* const finished = sums.sums();
      for (int64_t slot = 0; slot < distinct; ++slot) {
        T results[kLinesTogether];
        const int64_t at = named[slot];
        Lanes::store(results,
                     Lanes::fma(alpha, read<Value>(finished + slot * kLinesTogether), across(to, at)));
        write(finished + slot * kLinesTogether, Value{});
        EMBEDLAB_UNROLL
        for (int lane = 0; lane < kLinesTogether; ++lane) to[lane][at] = results[lane];
      }
      memset(sums.counts(), 0, distinct);
    }
  });
}

}  // namespace

void add_with_shared_index(Host& host, const Cube& terms, const Picks& picks, const Addend& into) {
  host.stage("embedlab::reduce");
  with_dtype(terms.dtype, [&]<class T>(T) { add_shared<T>(host, terms, picks, into); });
}

}  // namespace embedlab::cpu
