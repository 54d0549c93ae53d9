// A bag's sum or mean: each bag is one segment of table rows.
#include "cpu/indices.h"
#include "cpu/kernels.h"
#include "cpu/segments.h"

namespace embedlab::cpu {
namespace {

template <class T>
class TableTerms final : public Terms {
 public:
  TableTerms(Host& host, const Matrix& table, const Entries& entries, IndexGuard::Check check)
      : Terms(table, entries.count), entries_(entries), check_(check) {
    weighted = entries.weights || entries.frequencies;
    repeats = true;
    copied = table.col_stride != 1 || entries.clip;
    const int64_t row_bytes = table.cols * sizeof(T);
    if (entries.padding >= 0) zeros_ = static_cast<char*>(memset(host.scratch(row_bytes), 0, row_bytes));
  }

  void list(int64_t begin, int64_t end, const Listing& into) const override {
    Acc<T>* const weights = static_cast<Acc<T>*>(into.weights);
    if (weighted) list_weights(begin, end, weights);
    with_indices(entries_.indices, [&](const auto* all) {
      const auto* const index = all + begin;
      const int64_t count = end - begin;
      if (!locate_rows(source, index, count, UINT64_MAX, check_.bound, into.rows)) {
        for (int64_t k = 0; k < count; ++k)
          into.rows[k] = address(view_row<T>(source, check_(index[k])).data);
      }
      if (copied) list_copies(begin, count, into);
      if (zeros_) skip_padding(index, count, into.rows, weights);
    });
  }

 private:
  static const char* address(const T* row) { return reinterpret_cast<const char*>(row); }

  void list_weights(int64_t begin, int64_t end, Acc<T>* weights) const {
    using Lanes = Simd<T>;
    int64_t i = begin;
    for (; !entries_.frequencies && i + Lanes::kWidth <= end; i += Lanes::kWidth)
      write(weights + (i - begin), Lanes::load(static_cast<const T*>(entries_.weights) + i));
    for (; i < end; ++i) weights[i - begin] = term_weight<T>(entries_, i);
  }

  // For strided columns and clipped rows. Clipping rounds to the storage dtype, so a copy has its bits.
  void list_copies(int64_t begin, int64_t count, const Listing& into) const {
    const int64_t cols = source.cols, ahead = rows_ahead(cols * sizeof(T));
    with_lanes<T>(cols, [&]<class Lanes>(Lanes) {
      for (int64_t k = 0; k < count; ++k) {
        const int64_t coming = entries_.indices[std::min(begin + k + ahead, entries_.count - 1)];
        prefetch_span(uintptr_t(source.data) + uint64_t(coming) * source.row_stride * sizeof(T),
                      cols * sizeof(T));
        RowView<T> from = view_row<T>(source, 0, entries_.clip, begin + k);
        from.data = reinterpret_cast<const T*>(into.rows[k]);
        if (from.col_stride == 1 && from.factor == 1) continue;
        T* const to = reinterpret_cast<T*>(into.copies) + k * cols;
        for (int64_t c = 0; c < cols; c += Lanes::kWidth) {
          const int64_t col = std::min(c, cols - Lanes::kWidth);
          Lanes::store(to + col, from.template load<Lanes>(col));
        }
        into.rows[k] = address(to);
      }
    });
  }

  // Padding becomes a row of zeros, and its weight -0. That changes no sum, not even the -0 that weights can
  // give, and needs no branch to mispredict.
  template <class Index>
  void skip_padding(const Index* index, int64_t count, const char** rows, Acc<T>* weights) const {
    const int64_t padding = entries_.padding;
    const uintptr_t zeros = uintptr_t(zeros_);
    for (int64_t k = 0; k < count; ++k) {
      const uintptr_t row = uintptr_t(rows[k]);
      rows[k] = reinterpret_cast<const char*>(row ^ ((row ^ zeros) & -uintptr_t(index[k] == padding)));
    }
    for (int64_t k = 0; weighted && k < count; ++k) {
      const Acc<T> either[] = {weights[k], Acc<T>(-0.0)};
      weights[k] = either[index[k] == padding];
    }
  }

  Entries entries_;
  IndexGuard::Check check_;
  const char* zeros_ = nullptr;
};

class BagSegments final : public Segments {
 public:
  BagSegments(const Entries& entries, const Bags& bags, int64_t tasks, int64_t row_bytes, void* out)
      : entries_(entries), bags_(bags), tasks_(tasks), row_bytes_(row_bytes), out_(static_cast<char*>(out)) {}

  Span around(int64_t p) const override {
    const int64_t b = bag_of(bags_, entries_.count, p);
    return {bags_.start(b, entries_.count), bags_.start(b + 1, entries_.count)};
  }

  void walk(int64_t task, const Visit& visit) const override {
    int64_t listed[kBatchSegments + 1], divisors[kBatchSegments];
    char* rows[kBatchSegments];
    const int64_t stop = first_bag(bags_, entries_.count, task + 1, tasks_);
    for (int64_t b = first_bag(bags_, entries_.count, task, tasks_); b < stop; b += kBatchSegments) {
      const int64_t count = std::min(kBatchSegments, stop - b);
      const int64_t* const bounds = bounds_from(b, count, listed);
      count_up(rows, count, uintptr_t(out_ + b * row_bytes_), row_bytes_);
      bool divides = false;
      for (int64_t k = 0; bags_.mean && k < count; ++k) {
        divisors[k] = std::max<int64_t>(count_unpadded(entries_, bounds[k], bounds[k + 1]), 1);
        divides |= divisors[k] > 1;
      }
      visit({count, bounds, rows, divides ? divisors : nullptr});
    }
  }

 private:
  // Writes `first`, `first + step` and so on, in whole blocks.
  static void count_up(void* to, int64_t count, uint64_t first, uint64_t step) {
    Block values = first + Block{0, step, 2 * step, 3 * step};
    for (int64_t k = 0; k < count; k += 4, values += 4 * step) write(static_cast<uint64_t*>(to) + k, values);
  }

  const int64_t* bounds_from(int64_t b, int64_t count, int64_t* listed) const {
    if (!bags_.offsets.data) {
      count_up(listed, count, b * bags_.size, bags_.size);
    } else if (bags_.offsets.wide && b + count < bags_.count) {
      return static_cast<const int64_t*>(bags_.offsets.data) + b;
    } else {
      with_indices(bags_.offsets, [&](const auto* offsets) { std::copy_n(offsets + b, count, listed); });
    }
    listed[count] = bags_.start(b + count, entries_.count);
    return listed;
  }

  const Entries& entries_;
  Bags bags_;
  int64_t tasks_, row_bytes_;
  char* out_;
};

}  // namespace

void Kernels::pool(Host& host, const Matrix& table, const Entries& entries, const Bags& bags,
                   void* out) const {
  check_offsets(host, bags, entries.count);
  const int64_t row_bytes = table.cols * table.element_size;
  if (!has_elements(host, entries, table.cols)) return zero_in_parallel(host, out, bags.count * row_bytes);
  IndexGuard guard(entries.rows);
  const Plan plan(host, entries.count, bags.count, row_bytes);
  with_dtype(table.dtype, [&]<class T>(T) {
    sum_segments(host, plan, TableTerms<T>(host, table, entries, guard.check()),
                 BagSegments(entries, bags, plan.tasks, row_bytes, out));
  });
  guard.raise_if_failed(host);
}

}  // namespace embedlab::cpu
