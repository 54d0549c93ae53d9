// Sums along a row, in the shared lane order: sample-weight gradients, and the norms behind max_norm.
#include "cpu/dot_product.h"
#include "cpu/kernels.h"
#include "cpu/sort.h"

namespace embedlab::cpu {
namespace {

template <class T, bool Plain>
void dot_range(const Matrix table, const Matrix grad, const Entries entries, const Bags bags, int64_t begin,
               int64_t end, IndexGuard::Check check, T* out) {
  const int64_t row_bytes = table.cols * sizeof(T),
                ahead = row_bytes <= 512 ? repeating_rows_ahead(row_bytes) : 8;
  for_entries(bags, entries.count, begin, end, [=](int64_t i, int64_t b) EMBEDLAB_LAMBDA {
    const uintptr_t coming = uintptr_t(table.data) + uint64_t(entries.indices[std::min(i + ahead, end - 1)]) *
                                                         table.row_stride * sizeof(T);
    if (!Plain) prefetch_span(coming, row_bytes);
    const int64_t row = check(entries.indices[i]);
    const RowView<T> from = view_row<T>(table, row, entries.clip, i);
    const RowView<T> upstream{static_cast<const T*>(grad.data) + b * grad.row_stride, 1, 1};
    Acc<T> sum = Plain ? dot_product(from.data, upstream.data, table.cols, coming)
                       : dot_product(from, upstream, table.cols);
    if (entries.frequencies) sum /= Acc<T>(entries.frequencies[i]);
    out[i] = narrow<T>(row == entries.padding ? 0 : sum);
  });
}

// The merged lanes of a 1-norm or a 2-norm.
template <class T, int P>
double power_sum(const RowView<T>& row, int64_t cols) {
  constexpr int kWidth = Simd<T>::kWidth;
  using Doubles = Simd<double>::Value;
  Doubles lanes[kLanes / 4] = {};
  for (int64_t c = 0; c < cols; c += kLanes) {
    EMBEDLAB_UNROLL
    for (int k = 0; k < kLanes; k += kWidth) {
      if (c + k >= cols) break;
      const auto values = __builtin_convertvector(load_padded(row, c + k, cols), Vector<double, kWidth>);
      EMBEDLAB_UNROLL
      for (int part = 0; part < kWidth; part += 4) {
        const Doubles x{values[part], values[part + 1], values[part + 2], values[part + 3]};
        Doubles& lane = lanes[(k + part) / 4];
        lane = P == 2 ? Simd<double>::fma(x, x, lane) : lane + (x < 0 ? -x : x);
      }
    }
  }
  return merge_lanes(lanes);
}

template <class T>
Acc<T> factor_of(const RowView<T>& row, int64_t cols, const NormLimit& limit) {
  if (limit.p == 2) return clip_factor<T>(power_sum<T, 2>(row, cols), limit);
  if (limit.p == 1) return clip_factor<T>(power_sum<T, 1>(row, cols), limit);
  double lanes[kLanes];
  std::fill_n(lanes, kLanes, norm_identity(limit.p));
  for (int64_t c = 0; c < cols; ++c)
    lanes[c % kLanes] = norm_fold(lanes[c % kLanes], row.template load<Scalar<T>>(c), limit.p);
  for (int step = kLanes / 2; step > 0; step /= 2) {
    for (int l = 0; l < step; ++l) lanes[l] = norm_merge(lanes[l], lanes[l + step], limit.p);
  }
  return clip_factor<T>(lanes[0], limit);
}

template <class T>
void rescale(T* row, int64_t cols, int64_t col_stride, Acc<T> factor) {
  int64_t c = 0;
  for (; col_stride == 1 && c + Simd<T>::kWidth <= cols; c += Simd<T>::kWidth)
    Simd<T>::store(row + c, Simd<T>::load(row + c) * factor);
  for (; c < cols; ++c) row[c * col_stride] = narrow<T>(widen(row[c * col_stride]) * factor);
}

// Calls visit(distinct row, its run in `sorted`), with the rows to come prefetched.
template <class Visit>
void for_distinct_rows(Host& host, const Matrix& table, const Sorted& sorted, Visit visit) {
  host.stage("embedlab::norm");
  const int64_t row_bytes = table.cols * table.element_size,
                ahead = std::min<int64_t>(rows_ahead(row_bytes), 8);
  for_runs(host, sorted, std::max<int64_t>(row_bytes, kLine), [&](int64_t row, int64_t begin, int64_t end) {
    const int64_t coming = sorted.key(std::min(end + ahead, sorted.count) - 1);
    prefetch_span(uintptr_t(table.data) + coming * table.row_stride * table.element_size, row_bytes);
    visit(row, begin, end);
  });
}

}  // namespace

void Kernels::dot(Host& host, const Matrix& table, const Matrix& grad, const Entries& entries,
                  const Bags& bags, void* out) const {
  check_offsets(host, bags, entries.count);
  if (!has_elements(host, entries, table.cols))
    return zero_in_parallel(host, out, entries.count * table.element_size);
  host.stage("embedlab::dot");
  IndexGuard guard(entries.rows);
  with_dtype(table.dtype, [&]<class T>(T) {
    const bool plain = table.col_stride == 1 && !entries.clip && table.cols % Simd<T>::kWidth == 0;
    for_ranges(host, entries.count, std::max<int64_t>(table.cols * sizeof(T), kLine),
               [&](int64_t begin, int64_t end) {
                 (plain ? dot_range<T, true> : dot_range<T, false>)(table, grad, entries, bags, begin, end,
                                                                    guard.check(), static_cast<T*>(out));
               });
  });
  guard.raise_if_failed(host);
}

void Kernels::clip_factors(Host& host, const Matrix& table, const Entries& entries, const NormLimit& limit,
                           void* out) const {
  const Sorted sorted = sort_with_padding(host, entries);
  with_dtype(table.dtype, [&]<class T>(T) {
    for_distinct_rows(host, table, sorted, [&](int64_t row, int64_t begin, int64_t end) {
      const Acc<T> factor = factor_of(view_row<T>(table, row), table.cols, limit);
      for (int64_t p = begin; p < end; ++p) static_cast<Acc<T>*>(out)[sorted.payload(p)] = factor;
    });
  });
}

void Kernels::renorm(Host& host, const Matrix& table, const Entries& entries, const Bags& bags,
                     const NormLimit& limit) const {
  check_offsets(host, bags, entries.count);
  const Sorted sorted = sort_with_padding(host, entries);
  with_dtype(table.dtype, [&]<class T>(T) {
    for_distinct_rows(host, table, sorted, [&](int64_t row, int64_t, int64_t) {
      const Acc<T> factor = factor_of(view_row<T>(table, row), table.cols, limit);
      if (factor != 1)
        rescale(static_cast<T*>(table.data) + row * table.row_stride, table.cols, table.col_stride, factor);
    });
  });
}

}  // namespace embedlab::cpu
