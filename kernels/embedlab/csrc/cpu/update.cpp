// An optimizer's step on the rows that a coalesced gradient names: one pass, with the rows to come
// prefetched.
#include <functional>

#include "common/updates.h"
#include "cpu/indices.h"
#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace embedlab::cpu {
namespace {

template <class T, class Lanes, class Updater>
EMBEDLAB_INLINE void update_columns(const Updater& updater, const T* gradient,
                                    char* const (&rows)[Updater::kArrays], int64_t col) {
  using Value = typename Lanes::Value;
  T* const weight = reinterpret_cast<T*>(rows[0]) + col;
  Value x[Updater::kArrays] = {Lanes::load(weight)};
  EMBEDLAB_UNROLL
  for (int a = 1; a < Updater::kArrays; ++a) x[a] = read<Value>(rows[a] + col * sizeof(Acc<T>));
  updater.template apply<Lanes>(Lanes::load(gradient + col), x);
  Lanes::store(weight, x[0]);
  EMBEDLAB_UNROLL
  for (int a = 1; a < Updater::kArrays; ++a) memcpy(rows[a] + col * sizeof(Acc<T>), &x[a], sizeof(Value));
}

// Arguments are copies, which the stores cannot alias.
template <class T, class Updater>
void update_range(const Updater updater, const Update update, const Matrix grad, const Indices keys,
                  int64_t begin, int64_t end) {
  // Only the start of a long row is prefetched: the hardware follows the rest.
  constexpr int64_t kPrefetchedBytes = 512, kWidth = Simd<T>::kWidth;
  const int64_t prefetched = std::min<int64_t>(grad.cols, kPrefetchedBytes / sizeof(Acc<T>));
  const int64_t ahead = rows_ahead(prefetched * sizeof(Acc<T>) * Updater::kArrays);
  for (int64_t i = begin; i < end; ++i) {
    const int64_t key = keys[i], coming = keys[std::min(i + ahead, end - 1)];
    char* rows[Updater::kArrays];
    EMBEDLAB_UNROLL
    for (int a = 0; a < Updater::kArrays; ++a) {
      char* const array = static_cast<char*>(update.arrays[a].data);
      const int64_t size = a == 0 ? sizeof(T) : sizeof(Acc<T>),
                    row_bytes = update.arrays[a].row_stride * size;
      prefetch_span(array + coming * row_bytes, prefetched * size);
      rows[a] = array + key * row_bytes;
    }
    const T* const gradient = static_cast<const T*>(grad.data) + i * grad.row_stride;
    int64_t col = 0;
    for (; col + kWidth <= grad.cols; col += kWidth) update_columns<T, Simd<T>>(updater, gradient, rows, col);
    for (; col < grad.cols; ++col) update_columns<T, Scalar<T>>(updater, gradient, rows, col);
  }
}

}  // namespace

bool Kernels::ascends(Host& host, const Entries& entries) const {
  bool ascending = true;
  with_indices(entries.indices, [&](const auto* index) {
    ascending =
        std::adjacent_find(index, index + entries.count, std::greater_equal()) == index + entries.count;
    if (!ascending || entries.count == 0) return;
    for (const int64_t end : {int64_t(index[0]), int64_t(index[entries.count - 1])}) {
      if (uint64_t(end) >= uint64_t(entries.rows)) host.bad_index(end, entries.rows);
    }
  });
  return ascending;
}

void Kernels::update(Host& host, const Matrix& grad, const Entries& entries, const Update& update) const {
  check_indices(host, entries);
  if (grad.cols == 0) return;
  host.stage("embedlab::update");
  with_updater(grad.dtype, update, [&]<class T>(T, auto updater) {
    const int64_t row_bytes = std::max<int64_t>(grad.cols * sizeof(T), kLine);
    for_ranges(host, entries.count, row_bytes * (1 + updater.kArrays), [&](int64_t begin, int64_t end) {
      update_range<T>(updater, update, grad, entries.indices, begin, end);
    });
  });
}

}  // namespace embedlab::cpu
