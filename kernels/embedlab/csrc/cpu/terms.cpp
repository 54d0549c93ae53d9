// The uncoalesced sparse gradient's values: one scaled copy of a bag's gradient for each entry.
#include "cpu/indices.h"
#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace embedlab::cpu {

void Kernels::spread_terms(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags,
                           const int64_t* kept, int64_t count, void* out) const {
  check_offsets(host, bags, entries.count);
  check_indices(host, entries);
  host.stage("embedlab::expand");
  const int64_t cols = grad.cols, row_bytes = cols * grad.element_size;
  with_dtype(grad.dtype, [&]<class T>(T) {
    const Acc<T>* means = mean_weights<T>(host, entries, bags);
    with_lanes<T>(cols, [&]<class Lanes>(Lanes) {
      const bool streaming = worth_streaming(count * row_bytes) && cols % Lanes::kWidth == 0;
      for_ranges(host, count, row_bytes, [&, cols, streaming](int64_t begin, int64_t end) {
        for (int64_t k = begin, b = bag_of(bags, entries.count, kept ? kept[begin] : begin); k < end; ++k) {
          const int64_t i = kept ? kept[k] : k;
          while (bags.start(b + 1, entries.count) <= i) ++b;
          const Acc<T> weight = means             ? means[b]
                                : entries.weights ? widen(static_cast<const T*>(entries.weights)[i])
                                                  : 1;
          const Acc<T> divisor = entries.frequencies ? Acc<T>(entries.frequencies[i]) : 1;
          const T* from = static_cast<const T*>(grad.data) + b * grad.row_stride;
          T* to = static_cast<T*>(out) + k * cols;
          for (int64_t c = 0; c < cols; c += Lanes::kWidth) {
            const int64_t col = std::min(c, cols - Lanes::kWidth);
            const auto term = Lanes::load(from + col) * weight;
            Lanes::store(to + col, divisor == 1 ? term : term / divisor, streaming);
          }
        }
      });
    });
  });
}

}  // namespace embedlab::cpu
