// A bag's sum or mean: each bag is one segment of table rows.
#include "cpu/indices.h"
#include "cpu/kernels.h"
#include "cpu/segments.h"

namespace embedlab::cpu {
namespace {

// `Index` is a typed pointer in the common cases, where every instruction counts, and Indices otherwise.
template <class T, class Index>
struct TableTerms : Rows<T> {
  static constexpr bool kRepeats = true;
  Index index;
  int64_t count;
  IndexGuard::Check check;

  EMBEDLAB_INLINE uintptr_t address(int64_t i) const { return this->row_address(index[i]); }
  EMBEDLAB_INLINE PlainTerm<T> at(int64_t i) const { return {this->row(check(index[i]))}; }
};

template <class T, class Index>
struct ScaledTableTerms : TableTerms<T, Index> {
  const T* weights;

  EMBEDLAB_INLINE WeightedTerm<T> at(int64_t i) const {
    return {TableTerms<T, Index>::at(i).row, widen(weights[i])};
  }
};

// Padding becomes -0 times a row of zeros. That changes no sum, not even a -0, and needs no branch to
// mispredict.
template <class T>
struct WeightedTableTerms : TableTerms<T, Indices> {
  Entries entries;
  const T* zeros;

  EMBEDLAB_INLINE WeightedTerm<T> at(int64_t i) const {
    const int64_t row = this->check(this->index[i]);
    const bool padding = row == entries.padding;
    const T* const rows[] = {this->row(row), zeros};
    const Acc<T> weights[] = {term_weight<T>(entries, i), Acc<T>(-0.0)};
    return {rows[padding], weights[padding]};
  }
};

// For strided columns and clipped rows.
template <class T>
struct ViewTerms : TableTerms<T, Indices> {
  static constexpr bool kContiguous = false;
  Entries entries;
  Matrix matrix;

  struct Term {
    RowView<T> row;
    Acc<T> weight;
    bool padding;

    template <class Lanes, class Value>
    EMBEDLAB_INLINE Value add_to(Value sum, Lanes, int64_t col) const {
      return padding ? sum : Lanes::fma(Lanes::splat(weight), row.template load<Lanes>(col), sum);
    }
  };

  EMBEDLAB_INLINE void skip(int64_t cols) {
    Rows<T>::skip(cols);
    matrix.data = static_cast<T*>(matrix.data) + cols * matrix.col_stride;
  }

  EMBEDLAB_INLINE Term at(int64_t i) const {
    const int64_t row = this->check(this->index[i]);
    return {view_row<T>(matrix, row, entries.clip, i), term_weight<T>(entries, i), row == entries.padding};
  }
};

template <class T>
struct BagSegments {
  const Entries& entries;
  Bags bags;
  int64_t tasks, cols;
  T* out;

  Span around(int64_t p) const {
    const int64_t b = bag_of(bags, entries.count, p);
    return {bags.start(b, entries.count), bags.start(b + 1, entries.count)};
  }

  template <class Visit>
  EMBEDLAB_INLINE void walk(int64_t task, Visit visit) const {
    int64_t bounds[kBatchSegments + 1], divisors[kBatchSegments];
    T* rows[kBatchSegments];
    const int64_t stop = first_bag(bags, entries.count, task + 1, tasks);
    for (int64_t b = first_bag(bags, entries.count, task, tasks); b < stop; b += kBatchSegments) {
      const int64_t count = std::min(kBatchSegments, stop - b);
      const auto list = [&, cols = cols](auto start) EMBEDLAB_LAMBDA {
        T* row = out + b * cols;
        EMBEDLAB_UNROLL_BY(4)
        for (int64_t k = 0; k < count; ++k, row += cols) bounds[k] = start(b + k), rows[k] = row;
      };
      if (!bags.offsets.data) list([size = bags.size](int64_t bag) { return bag * size; });
      else with_indices(bags.offsets, [&](const auto* at) { list([at](int64_t bag) { return at[bag]; }); });
      bounds[count] = bags.start(b + count, entries.count);
      bool divides = false;
      for (int64_t k = 0; bags.mean && k < count; ++k) {
        divisors[k] = std::max<int64_t>(count_unpadded(entries, bounds[k], bounds[k + 1]), 1);
        divides |= divisors[k] > 1;
      }
      visit(Batch<T>{count, bounds, rows, divides ? divisors : nullptr});
    }
  }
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
    const auto sum = [&](const auto& terms) {
      sum_segments<T>(host, plan, table.cols, terms,
                      BagSegments<T>{entries, bags, plan.tasks, table.cols, static_cast<T*>(out)});
    };
    const auto terms_by = [&]<class Index>(Index index) {
      return TableTerms<T, Index>{Rows<T>(table), index, entries.count, guard.check()};
    };
    if (table.col_stride != 1 || entries.clip) {
      sum(ViewTerms<T>{terms_by(entries.indices), entries, table});
    } else if (entries.frequencies || entries.padding >= 0) {
      const T* zeros = static_cast<const T*>(memset(host.scratch(row_bytes), 0, row_bytes));
      sum(WeightedTableTerms<T>{terms_by(entries.indices), entries, zeros});
    } else if (entries.weights) {
      with_indices(entries.indices, [&]<class Index>(Index index) {
        sum(ScaledTableTerms<T, Index>{terms_by(index), static_cast<const T*>(entries.weights)});
      });
    } else {
      with_indices(entries.indices, [&](const auto* index) { sum(terms_by(index)); });
    }
  });
  guard.raise_if_failed(host);
}

}  // namespace embedlab::cpu
