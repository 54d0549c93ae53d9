// The deterministic elementwise scatter: its entry points, and the two ways that sort.
#include "cpu/scatter.h"

#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace embedlab::cpu {
namespace {

// Keys are output elements, and payloads positions along the axis.
Sorted sort_elements(Host& host, const Picks& picks) {
  IndexGuard guard(picks.rows);
  const int64_t keys = picks.outer * picks.rows * picks.inner;
  const auto fill = [&](uint64_t* words, int64_t begin, int64_t end, int shift) {
    const auto word = [=](int64_t element, int64_t j, int64_t)
                          EMBEDLAB_LAMBDA { return uint64_t(element < 0 ? keys : element) << shift | j; };
    list_elements(picks, Cube{}, {guard.check(), picks.skip_empty}, begin, end, words, word);
  };
  const Sorted sorted = sort_words(host, element_count(picks), keys, true, picks.count, fill);
  guard.raise_if_failed(host);
  return sorted;
}

template <class T>
struct ElementSums {
  Cube grad;
  Picks picks;
  Sorted sorted;

  EMBEDLAB_INLINE Acc<T> of_run(int64_t begin, int64_t end) const {
    const int64_t key = sorted.key(begin);
    const int64_t outer = picks.outer == 1 ? 0 : key / (picks.rows * picks.inner),
                  col = picks.inner == 1 ? 0 : key % picks.inner;
    const T* line = static_cast<const T*>(grad.data) + outer * grad.outer_stride + col * grad.inner_stride;
    return end - begin <= kChunk ? chunk(line, begin, end) : tree(line, begin, end);
  }

  EMBEDLAB_INLINE Acc<T> chunk(const T* line, int64_t begin, int64_t end) const {
    Acc<T> sum = 0;
    for (int64_t p = begin; p < end; ++p) sum += widen(line[sorted.payload(p) * grad.along_stride]);
    return sum;
  }

  Acc<T> tree(const T* line, int64_t begin, int64_t end) const {
    if (end - begin <= kChunk) return chunk(line, begin, end);
    int64_t span = kChunk;
    while (span * kChunk < end - begin) span *= kChunk;
    Acc<T> sum = 0;
    for (int64_t p = begin; p < end; p += span) sum += tree(line, p, std::min(end, p + span));
    return sum;
  }
};

// Writes the output once, in order. A piece with sums in it is put together first, so that it too can stream.
template <class T>
void write_sparsely(Host& host, const ElementSums<T>& shared, int64_t size, T* out) {
  host.stage("embedlab::reduce");
  constexpr int64_t kPiece = 2048 / sizeof(T);
  const bool streaming = worth_streaming(size * sizeof(T));
  const int64_t pieces = ceil_div(size, kPiece);
  if (pieces == 0) return;
  for_ranges(
      host, pieces, 2048 + shared.sorted.count * kLine / pieces,
      [=, sums = shared](int64_t first, int64_t last) {
        alignas(kLine) T piece[kPiece] = {};
        const int64_t stop = std::min(size, last * kPiece);
        int64_t done = first * kPiece;
        for (int64_t p = sums.sorted.lower_bound(done), p_stop = sums.sorted.lower_bound(stop); p < p_stop;) {
          const int64_t base = sums.sorted.key(p) / kPiece * kPiece, count = std::min(kPiece, size - base);
          zero(out + done, (base - done) * sizeof(T), streaming);
          for (int64_t end; p < p_stop && sums.sorted.key(p) < base + count; p = end) {
            piece[sums.sorted.key(p) - base] = narrow<T>(sums.of_run(p, end = sums.sorted.run_end(p)));
          }
          if (count < kPiece) memcpy(out + base, piece, count * sizeof(T));
          for (int64_t k = 0; count == kPiece && k < kPiece; k += sizeof(Block) / sizeof(T)) {
            write(out + base + k, read<Block>(piece + k), streaming);
            write(piece + k, Block{});
          }
          done = base + count;
        }
        zero(out + done, (stop - done) * sizeof(T), streaming);
      });
}

template <class T>
void add_sparsely(Host& host, const ElementSums<T>& sums, const Addend& into) {
  host.stage("embedlab::reduce");
  const int64_t inner = sums.picks.inner;
  for_runs(host, sums.sorted, kLine, [&](int64_t key, int64_t begin, int64_t end) {
    T& to = static_cast<T*>(
        into.data)[inner == into.row_stride ? key : key / inner * into.row_stride + key % inner];
    to = added(to, sums.of_run(begin, end), Acc<T>(into.alpha));
  });
}

void scatter_rows(Host& host, const Cube& grad, const Picks& picks, const Output& output) {
  const int64_t count = picks.outer * picks.count;
  const Matrix rows = as_rows(grad, count, picks.inner);
  if (const auto entries = as_entries(picks)) {
    const Bags singles{{}, 0, count, 1};
    if (!output.adds) return Kernels().spread(host, rows, *entries, singles, false, output.data);
    if (output.is_plain_add() && suits_direct(host, rows, *entries))
      return spread_direct(host, rows, *entries, singles, output);
  }
  const Sorted sorted = sort_rows(host, picks);
  if (output.adds) add_sorted(host, rows, sorted, picks.outer * picks.rows, output);
  else spread_sorted(host, rows, sorted, picks.outer * picks.rows, output.data);
}

void scatter_sorted(Host& host, const Cube& grad, const Picks& picks, const Output& output) {
  with_dtype(grad.dtype, [&]<class T>(T) {
    const ElementSums<T> sums{grad, picks, sort_elements(host, picks)};
    if (output.adds) add_sparsely(host, sums, output);
    else write_sparsely(host, sums, picks.outer * picks.rows * picks.inner, static_cast<T*>(output.data));
  });
}

void scatter_to(Host& host, const Cube& grad, const Picks& picks, const Output& output) {
  switch (route_of(host, grad, picks, output)) {
    case Route::rows: return scatter_rows(host, grad, picks, output);
    case Route::lines: return scatter_lines(host, grad, picks, output);
    case Route::few: return add_few(host, grad, picks, output);
    case Route::shared: return add_with_shared_index(host, grad, picks, output);
    case Route::strips: return scatter_strips(host, grad, picks, output);
    case Route::tiles: return scatter_tiles(host, grad, picks, output);
    case Route::sort: return scatter_sorted(host, grad, picks, output);
  }
}

}  // namespace

Sorted sort_rows(Host& host, const Picks& picks) {
  IndexGuard guard(picks.rows);
  const int64_t count = picks.outer * picks.count, keys = picks.outer * picks.rows;
  const Sorted sorted =
      sort_words(host, count, keys, true, count, [&](uint64_t* words, int64_t begin, int64_t end, int shift) {
        const PickCheck check{guard.check(), picks.skip_empty};
        for (int64_t i = begin; i < end; ++i) {
          const int64_t row = check(row_pick(picks, i));
          words[i - begin] =
              uint64_t(row < 0 ? keys : row_offset(picks, i, picks.rows, 0) + row) << shift | i;
        }
      });
  guard.raise_if_failed(host);
  return sorted;
}

void Kernels::scatter(Host& host, const Cube& grad, const Picks& picks, void* out) const {
  if (element_count(picks) > 0) scatter_to(host, grad, picks, {{out, picks.inner, 1, true}, false});
  else zero_in_parallel(host, out, picks.outer * picks.rows * picks.inner * grad.element_size);
}

void Kernels::scatter_add(Host& host, const Cube& terms, const Picks& picks, const Addend& into) const {
  if (element_count(picks) > 0) scatter_to(host, terms, picks, {into, true});
}

void Kernels::scatter_coalesced(Host& host, const Cube& grad, const Picks& picks) const {
  const Sorted sorted = sort_elements(host, picks);
  host.stage("embedlab::reduce");
  const int workers = workers_for(host, sorted.count * kBytesPerPick);
  const int64_t tasks = tasks_for(workers, sorted.count * kBytesPerPick);
  const int64_t* ranks = rank_runs(host, sorted, workers, tasks);
  const Coalesced result = host.coalesced_output(ranks[tasks]);
  with_dtype(grad.dtype, [&]<class T>(T) {
    for_tasks(host, workers, tasks, [&, sums = ElementSums<T>{grad, picks, sorted}](int64_t task, int) {
      for (int64_t rank = ranks[task], p = sorted.run_near(task, tasks), end; rank < ranks[task + 1];
           ++rank, p = end) {
        result.keys[rank] = sorted.key(p);
        static_cast<T*>(result.values)[rank] = narrow<T>(sums.of_run(p, end = sorted.run_end(p)));
      }
    });
  });
}

}  // namespace embedlab::cpu
