// Sums along a graph's edges, and their weights' gradients.
//
// A sum is an embedding's backward whose terms are the senders' rows: the edges are sorted by receiver once,
// and then each head's columns are summed run by run. No term is stored, except that one with ties is put
// together in a worker's cache.
#include "cpu/dot_product.h"
#include "cpu/kernels.h"
#include "cpu/spread.h"

namespace embedlab::cpu {
namespace {

constexpr int64_t kRowsAhead = 12, kEdgesAhead = 48;

Matrix head_of(Matrix matrix, int64_t head, int64_t heads) {
  matrix.cols /= heads;
  if (matrix.data) matrix.data = static_cast<char*>(matrix.data) + head * matrix.cols * matrix.element_size;
  return matrix;
}

template <class T>
const T* row_of(const Matrix& matrix, int64_t row) {
  return static_cast<const T*>(matrix.data) + row * matrix.row_stride;
}

// to = `from` where `a` equals `b`, and `from` times 0 elsewhere.
template <class T, class Lanes>
EMBEDLAB_INLINE void copy_tied(RowView<T> a, RowView<T> b, const T* from, int64_t cols, T* to) {
  const auto copy = [=](auto is_tied) EMBEDLAB_LAMBDA {
    for (int64_t c = 0; c < cols; c += Lanes::kWidth) {
      const int64_t col = std::min(c, cols - Lanes::kWidth);
      const auto value = Lanes::load(from + col);
      Lanes::store(to + col, is_tied(col) ? value : value * Lanes::splat(0));
    }
  };
  if (a.factor == 1 && b.factor == 1)
    copy([=](int64_t col) EMBEDLAB_LAMBDA { return Lanes::load(a.data + col) == Lanes::load(b.data + col); });
  else copy([=](int64_t col) { return a.template load<Lanes>(col) == b.template load<Lanes>(col); });
}

// The edges in their receivers' order.
template <class T>
struct SortedEdges : Sorted {
  uint64_t sender_mask;  // a word's lowest bits are its sender
  // Head after head, each in the words' order. Null where the edges have none.
  const Acc<T>*weights = nullptr, *scales = nullptr;

  EMBEDLAB_INLINE int64_t sender(int64_t p) const { return words[p] & sender_mask; }
};

// A word's payload is its edge's position, and then `sender_bits` of its sender. It checks both ends.
Sorted sort_positions(Host& host, const Edges& edges, int sender_bits) {
  const Entries& receivers = edges.receivers;
  IndexGuard guard(receivers.rows), sender_guard(edges.senders.bound);
  const auto fill = [&](uint64_t* words, int64_t begin, int64_t end, int shift) {
    with_indices(receivers.indices, [=, check = guard.check()](const auto* rows) {
      for (int64_t e = begin; e < end; ++e)
        words[e - begin] = uint64_t(check(rows[e])) << shift | e << sender_bits;
    });
    if (!edges.senders.rows.data) return;
    with_indices(edges.senders.rows, [=, check = sender_guard.check()](const auto* rows) {
      const uint64_t kept = (uint64_t(1) << sender_bits) - 1;
      for (int64_t e = begin; e < end; ++e) words[e - begin] |= check(rows[e]) & kept;
    });
  };
  const Sorted sorted =
      sort_words(host, receivers.count, receivers.rows, false, receivers.count << sender_bits, fill);
  sender_guard.raise_if_failed(host);
  guard.raise_if_failed(host);
  return sorted;
}

// Reading what lies at each position is a pass of its own, because a sum would wait for each of those reads,
// once for every head. Where a word has room for its sender, that spares one such pass.
template <class T>
SortedEdges<T> sort_edges(Host& host, const Edges& edges) {
  const Senders senders = edges.senders;
  const int key_bits = bits_for(edges.receivers.rows), sender_bits = bits_for(senders.bound);
  if (key_bits + sender_bits > 63)
    throw std::length_error("embedlab: the senders times the receivers must be below 2^61");
  const bool packed = senders.rows.data && key_bits + bits_for(edges.receivers.count) + sender_bits < 63;
  const int below = packed ? sender_bits : 0;
  const Sorted sorted = sort_positions(host, edges, below);
  const auto position = [=](int64_t p) { return sorted.payload(p) >> below; };

  const auto in_order = [&](const void* given) -> const Acc<T>* {
    if (!given) return nullptr;
    Acc<T>* const listed = host.scratch_array<Acc<T>>(sorted.count * senders.heads);
    for_ranges(host, sorted.count, kLine, [=](int64_t begin, int64_t end) {
      const T* const values = static_cast<const T*>(given);
      const int64_t heads = senders.heads, count = sorted.count;
      for (int64_t p = begin; heads == 1 && p < end; ++p) listed[p] = widen(values[position(p)]);
      for (int64_t p = begin; heads > 1 && p < end; ++p) {
        prefetch(values + position(std::min(p + kEdgesAhead, end - 1)) * heads);
        const T* const own = values + position(p) * heads;
        for (int64_t head = 0; head < heads; ++head) listed[head * count + p] = widen(own[head]);
      }
    });
    return listed;
  };
  SortedEdges<T> result{sorted, (uint64_t(1) << sender_bits) - 1, in_order(senders.weights)};
  result.scales = edges.ties.scales == senders.weights ? result.weights : in_order(edges.ties.scales);
  if (packed || !senders.rows.data) return result;

  result.shift = sender_bits;
  for_ranges(host, sorted.count, kLine, [=](int64_t begin, int64_t end) {
    uint64_t* const words = const_cast<uint64_t*>(sorted.words);
    for (int64_t p = begin; p < end; ++p)
      words[p] = uint64_t(sorted.key(p)) << sender_bits | senders[position(p)];
  });
  return result;
}

// One head's terms. All indices are valid.
template <class T>
class EdgeTerms final : public Terms {
 public:
  EdgeTerms(const Matrix& values, const Edges& edges, const SortedEdges<T>& sorted, int64_t head)
      : Terms(head_of(values, head, edges.senders.heads), sorted.count),
        sorted_(sorted),
        first_(head * sorted.count),
        sent_(head_of(edges.ties.sent, head, edges.senders.heads)),
        received_(head_of(edges.ties.received, head, edges.senders.heads)),
        scales_received_(edges.ties.scales_received) {
    weighted = sorted.weights;
    repeats = edges.senders.rows.data;
    copied = sent_.data;
  }

  void list(int64_t begin, int64_t end, const Listing& into) const override {
    if (weighted)
      std::copy_n(sorted_.weights + first_ + begin, end - begin, static_cast<Acc<T>*>(into.weights));
    if (copied)
      return with_lanes<T>(source.cols, [&]<class Lanes>(Lanes) { list_copies<Lanes>(begin, end, into); });
    locate_rows(source, sorted_.words + begin, end - begin, sorted_.sender_mask, source.rows, into.rows);
  }

 private:
  template <class Lanes>
  void list_copies(int64_t begin, int64_t end, const Listing into) const {
    const SortedEdges<T> sorted = sorted_;
    const Matrix values = source, sent = sent_, received = received_;
    const int64_t cols = values.cols, row_bytes = cols * sizeof(T), ahead = rows_ahead(row_bytes);
    for (int64_t p = begin; p < end; ++p) {
      const int64_t coming = sorted.sender(std::min(p + ahead, sorted.count - 1));
      prefetch_span(row_of<T>(sent, coming), row_bytes);
      if (values.row_stride) prefetch_span(row_of<T>(values, coming), row_bytes);

      RowView<T> a{row_of<T>(sent, sorted.sender(p)), 1, 1}, b{row_of<T>(received, sorted.key(p)), 1, 1};
      if (sorted.scales) (scales_received_ ? b : a).factor = sorted.scales[first_ + p];
      T* const to = reinterpret_cast<T*>(into.copies) + (p - begin) * cols;
      copy_tied<T, Lanes>(a, b, row_of<T>(values, sorted.sender(p)), cols, to);
      into.rows[p - begin] = reinterpret_cast<const char*>(to);
    }
  }

  SortedEdges<T> sorted_;
  int64_t first_;  // of the head's weights and scales
  Matrix sent_, received_;
  bool scales_received_;
};

// `tied` has room for one head.
template <class T, class Lanes>
void dot_range(const Matrix values, const Matrix grad, const Edges edges, int64_t begin, int64_t end, T* tied,
               T* out) {
  const int64_t heads = edges.senders.heads, cols = values.cols / heads;
  const Ties& ties = edges.ties;
  for (int64_t e = begin; e < end; ++e) {
    const int64_t coming = std::min(e + kRowsAhead, end - 1);
    const T* const next = row_of<T>(values, edges.senders[coming]);
    prefetch_span(row_of<T>(grad, edges.receivers.indices[coming]), values.cols * sizeof(T));

    const int64_t sender = edges.senders[e], receiver = edges.receivers.indices[e];
    for (int64_t head = 0, col = 0; head < heads; ++head, col += cols) {
      const T *a = row_of<T>(values, sender) + col, *b = row_of<T>(grad, receiver) + col;
      if (ties.sent.data) {
        const int64_t place = e * heads + head;
        copy_tied<T, Lanes>({row_of<T>(ties.sent, sender) + col, 1, ties.scale<T>(place, false)},
                            {row_of<T>(ties.received, receiver) + col, 1, ties.scale<T>(place, true)}, a,
                            cols, tied);
        a = tied;
      }
      const bool whole_vectors = cols % Simd<T>::kWidth == 0;
      if (!whole_vectors) prefetch(next + col);
      out[e * heads + head] = narrow<T>(whole_vectors ? dot_product(a, b, cols, uintptr_t(next + col))
                                                      : dot_product<T>({a, 1, 1}, {b, 1, 1}, cols));
    }
  }
}

}  // namespace

void Kernels::sum_edges(Host& host, const Matrix& values, const Edges& edges, bool mean, void* out,
                        const Addend& into) const {
  if (!has_elements(host, edges.receivers, values.cols)) return check_indices(host, edges.listed_senders());
  with_dtype(values.dtype, [&]<class T>(T) {
    const SortedEdges<T> sorted = sort_edges<T>(host, edges);
    for (int64_t head = 0; head < edges.senders.heads; ++head) {
      const EdgeTerms<T> terms(values, edges, sorted, head);
      T* const first = static_cast<T*>(out ? out : into.data) + head * terms.source.cols;
      if (out) spread_sorted(host, terms, sorted, edges.receivers.rows, mean, first, values.cols);
      else add_sorted(host, terms, sorted, edges.receivers.rows, {first, into.row_stride, into.alpha});
    }
  });
}

void Kernels::dot_edges(Host& host, const Matrix& values, const Matrix& grad, const Edges& edges,
                        void* out) const {
  check_indices(host, edges.listed_senders());
  check_indices(host, edges.receivers);
  const int64_t count = edges.receivers.count, heads = edges.senders.heads;
  if (values.cols == 0) return zero_in_parallel(host, out, count * heads * values.element_size);
  host.stage("embedlab::dot");
  const int64_t bytes = count * std::max<int64_t>(values.cols * values.element_size, kLine);
  const int workers = workers_for(host, bytes);
  const int64_t tasks = tasks_for(workers, bytes);
  with_dtype(values.dtype, [&]<class T>(T) {
    const PerWorker<T> tied(host, workers, edges.ties.sent.data ? values.cols / heads : 0);
    with_lanes<T>(values.cols / heads, [&]<class Lanes>(Lanes) {
      for_tasks(host, workers, tasks, [&](int64_t task, int worker) {
        dot_range<T, Lanes>(values, grad, edges, share(count, task, tasks), share(count, task + 1, tasks),
                            tied[worker], static_cast<T*>(out));
      });
    });
  });
}

}  // namespace embedlab::cpu
