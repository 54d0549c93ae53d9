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

constexpr int64_t kTermsAhead = 12;

Matrix head_of(Matrix matrix, int64_t head, int64_t heads) {
  matrix.cols /= heads;
  if (matrix.data) matrix.data = static_cast<char*>(matrix.data) + head * matrix.cols * matrix.element_size;
  return matrix;
}

template <class T>
const T* row_of(const Matrix& matrix, int64_t row) {
  return static_cast<const T*>(matrix.data) + row * matrix.row_stride;
}

// to = `from` where one head of an edge ties, and `from` times 0 elsewhere. `place` is that of its scale.
template <class T, class Lanes>
EMBEDLAB_INLINE void copy_tied(const Ties& ties, const T* sent, const T* received, int64_t place,
                               const T* from, int64_t cols, T* to) {
  const RowView<T> a{sent, 1, ties.scale<T>(place, false)}, b{received, 1, ties.scale<T>(place, true)};
  for (int64_t c = 0; c < cols; c += Lanes::kWidth) {
    const int64_t col = std::min(c, cols - Lanes::kWidth);
    const auto value = Lanes::load(from + col);
    const auto tied = a.template load<Lanes>(col) == b.template load<Lanes>(col);
    Lanes::store(to + col, tied ? value : value * Lanes::splat(0));
  }
}

// One head's terms. A word's payload is its edge, and all indices are valid.
template <class T>
class EdgeTerms final : public Terms {
 public:
  EdgeTerms(const Matrix& values, const Edges& edges, const Sorted& sorted, int64_t head)
      : Terms(head_of(values, head, edges.senders.heads), sorted.count),
        edges_(edges),
        sorted_(sorted),
        head_(head) {
    weighted = edges.senders.weights;
    repeats = edges.senders.rows.data;
    copied = edges.ties.sent.data;
  }

  void list(int64_t begin, int64_t end, const Listing& into) const override {
    const Sorted sorted = sorted_;
    const Senders senders = edges_.senders;
    if (copied) {
      with_lanes<T>(source.cols, [&]<class Lanes>(Lanes) { list_copies<Lanes>(begin, end, into); });
    } else {
      const Matrix values = source;
      for (int64_t p = begin; p < end; ++p)
        into.rows[p - begin] = reinterpret_cast<const char*>(row_of<T>(values, senders[sorted.payload(p)]));
    }
    Acc<T>* const weights = static_cast<Acc<T>*>(into.weights);
    for (int64_t p = begin; weighted && p < end; ++p)
      weights[p - begin] = senders.weight<T>(sorted.payload(p), head_);
  }

 private:
  template <class Lanes>
  void list_copies(int64_t begin, int64_t end, const Listing& into) const {
    const Sorted sorted = sorted_;
    const Senders senders = edges_.senders;
    const Ties ties = edges_.ties;
    const Matrix values = source, sent = head_of(ties.sent, head_, senders.heads),
                 received = head_of(ties.received, head_, senders.heads);
    const int64_t cols = values.cols, row_bytes = cols * sizeof(T), last = sorted.count - 1;
    for (int64_t p = begin; p < end; ++p) {
      if (senders.rows.data) {
        const int64_t far = sorted.payload(std::min(p + 3 * kTermsAhead, last));
        prefetch(uintptr_t(senders.rows.data) + far * (senders.rows.wide ? 8 : 4));
      }
      const int64_t coming = senders[sorted.payload(std::min(p + kTermsAhead, last))];
      prefetch_span(row_of<T>(sent, coming), row_bytes);
      if (values.row_stride) prefetch_span(row_of<T>(values, coming), row_bytes);

      const int64_t e = sorted.payload(p), sender = senders[e];
      T* const to = reinterpret_cast<T*>(into.copies) + (p - begin) * cols;
      copy_tied<T, Lanes>(ties, row_of<T>(sent, sender), row_of<T>(received, sorted.key(p)),
                          e * senders.heads + head_, row_of<T>(values, sender), cols, to);
      into.rows[p - begin] = reinterpret_cast<const char*>(to);
    }
  }

  const Edges& edges_;
  Sorted sorted_;
  int64_t head_;
};

// `tied` has room for one head.
template <class T, class Lanes>
void dot_range(const Matrix values, const Matrix grad, const Edges edges, int64_t begin, int64_t end, T* tied,
               T* out) {
  const int64_t heads = edges.senders.heads, cols = values.cols / heads;
  const Ties& ties = edges.ties;
  for (int64_t e = begin; e < end; ++e) {
    const int64_t coming = std::min(e + kTermsAhead, end - 1);
    const T* const next = row_of<T>(values, edges.senders[coming]);
    prefetch_span(row_of<T>(grad, edges.receivers.indices[coming]), values.cols * sizeof(T));

    const int64_t sender = edges.senders[e], receiver = edges.receivers.indices[e];
    for (int64_t head = 0, col = 0; head < heads; ++head, col += cols) {
      const T *a = row_of<T>(values, sender) + col, *b = row_of<T>(grad, receiver) + col;
      if (ties.sent.data) {
        copy_tied<T, Lanes>(ties, row_of<T>(ties.sent, sender) + col,
                            row_of<T>(ties.received, receiver) + col, e * heads + head, a, cols, tied);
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
  check_indices(host, edges.listed_senders());
  const Sorted sorted = sort_entries(host, edges.receivers, nullptr);
  if (values.cols == 0 || edges.receivers.rows == 0) return;
  with_dtype(values.dtype, [&]<class T>(T) {
    for (int64_t head = 0; head < edges.senders.heads; ++head) {
      const EdgeTerms<T> terms(values, edges, sorted, head);
      T* const first = static_cast<T*>(out ? out : into.data) + head * terms.source.cols;
      if (out) spread_sorted(host, terms, sorted, edges.receivers.rows, mean, first, values.cols);
      else add_sorted(host, terms, sorted, {first, into.row_stride, into.alpha});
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
