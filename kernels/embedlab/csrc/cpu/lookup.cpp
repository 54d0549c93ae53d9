// Embedding's forward and double backward.
#include "cpu/copy_rows.h"
#include "cpu/indices.h"
#include "cpu/kernels.h"

namespace embedlab::cpu {
namespace {

template <class Index>
struct TableRows {
  const char* table;
  int64_t stride, padding;
  Index index;
  IndexGuard::Check check;

  EMBEDLAB_INLINE uintptr_t address(int64_t i) const {
    return uintptr_t(table) + uint64_t(index[i]) * stride;
  }
  EMBEDLAB_INLINE const char* at(int64_t i) const {
    const int64_t row = check(index[i]);
    return row == padding ? nullptr : table + row * stride;
  }
};

template <class T, class Lanes>
void lookup_scaled(Host& host, const Matrix& table, const Entries& entries, const TableRows<Indices>& rows,
                   T* out) {
  const int64_t cols = table.cols, row_bytes = cols * sizeof(T);
  const bool streaming = worth_streaming(entries.count * row_bytes) && cols % Lanes::kWidth == 0;
  for_ranges(host, entries.count, row_bytes, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      prefetch_span(rows.address(std::min(i + rows_ahead(row_bytes), end - 1)), row_bytes);
      const int64_t row = rows.check(entries.indices[i]);
      if (row == entries.padding) {
        zero(out + i * cols, row_bytes, streaming);
        continue;
      }
      const RowView<T> from = view_row<T>(table, row, entries.clip, i);
      const Acc<T> divisor = entries.frequencies ? Acc<T>(entries.frequencies[i]) : 1;
      for (int64_t c = 0; c < cols; c += Lanes::kWidth) {
        const int64_t col = std::min(c, cols - Lanes::kWidth);
        const auto value = from.template load<Lanes>(col);
        Lanes::store(out + i * cols + col, divisor == 1 ? value : value / divisor, streaming);
      }
    }
  });
}

template <class Element>
void lookup_strided(Host& host, const Matrix& table, int64_t count, const TableRows<Indices>& rows,
                    Element* out) {
  for_ranges(host, count, table.cols * kLine, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto* from = reinterpret_cast<const Element*>(rows.at(i));
      for (int64_t c = 0; c < table.cols; ++c)
        out[i * table.cols + c] = from ? from[c * table.col_stride] : Element{};
    }
  });
}

}  // namespace

void Kernels::lookup(Host& host, const Matrix& table, const Entries& entries, void* out) const {
  if (!has_elements(host, entries, table.cols)) return;
  IndexGuard guard(entries.rows);
  const auto rows_by = [&]<class Index>(Index index) {
    return TableRows<Index>{static_cast<const char*>(table.data), table.row_stride * table.element_size,
                            entries.padding, index, guard.check()};
  };
  if (entries.clip || entries.frequencies) {
    host.stage("embedlab::copy");
    with_dtype(table.dtype, [&]<class T>(T) {
      with_lanes<T>(table.cols, [&]<class Lanes>(Lanes) {
        lookup_scaled<T, Lanes>(host, table, entries, rows_by(entries.indices), static_cast<T*>(out));
      });
    });
  } else if (table.col_stride != 1) {
    host.stage("embedlab::copy");
    with_size(table.element_size, [&]<class Element>(Element) {
      lookup_strided(host, table, entries.count, rows_by(entries.indices), static_cast<Element*>(out));
    });
  } else {
    with_indices(entries.indices, [&](const auto* index) {
      copy_rows(host, rows_by(index), entries.count, table.cols * table.element_size, table.rows, out);
    });
  }
  guard.raise_if_failed(host);
}

}  // namespace embedlab::cpu
