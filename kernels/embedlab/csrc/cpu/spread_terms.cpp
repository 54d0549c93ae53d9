// The uncoalesced sparse gradient's values: one scaled copy of a bag's gradient for each entry.
#include "cpu/indices.h"
#include "cpu/kernels.h"
#include "cpu/memory.h"

namespace embedlab::cpu {
namespace {

template <class T, class Lanes>
void expand(const Matrix grad, const Entries entries, const Bags bags, const Acc<T>* means,
            const int64_t* kept, int64_t begin, int64_t end, bool streaming, T* out) {
  const int64_t cols = grad.cols;
  int64_t b = bag_of(bags, entries.count, kept ? kept[begin] : begin),
          bag_end = bags.start(b + 1, entries.count);
  for (int64_t k = begin; k < end; ++k) {
    const int64_t i = kept ? kept[k] : k;
    while (bag_end <= i) bag_end = bags.start(++b + 1, entries.count);
    const Acc<T> weight = means             ? means[b]
                          : entries.weights ? widen(static_cast<const T*>(entries.weights)[i])
                                            : 1;
    const T* from = static_cast<const T*>(grad.data) + b * grad.row_stride;
    T* const to = out + k * cols;
    const auto write_row = [&](bool stream, auto scale) EMBEDLAB_LAMBDA {
      const int64_t last = cols - Lanes::kWidth;
      EMBEDLAB_UNROLL_BY(4)
      for (int64_t c = 0; c < last; c += Lanes::kWidth)
        Lanes::store(to + c, scale(Lanes::load(from + c)), stream);
      Lanes::store(to + last, scale(Lanes::load(from + last)), stream);
    };
    const auto weighted = [weight](auto value) EMBEDLAB_LAMBDA { return value * weight; };
    if (entries.frequencies) {
      write_row(streaming,
                [&, count = Acc<T>(entries.frequencies[i])](auto value) { return weighted(value) / count; });
    } else {
      streaming ? write_row(true, weighted) : write_row(false, weighted);
    }
  }
}

}  // namespace

void Kernels::spread_terms(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags,
                           const int64_t* kept, int64_t count, void* out) const {
  check_offsets(host, bags, entries.count);
  check_indices(host, entries);
  if (grad.cols == 0) return;
  host.stage("embedlab::expand");
  const int64_t cols = grad.cols, row_bytes = cols * grad.element_size;
  with_dtype(grad.dtype, [&]<class T>(T) {
    const Acc<T>* means = mean_weights<T>(host, entries, bags);
    with_lanes<T>(cols, [&]<class Lanes>(Lanes) {
      const bool streaming = worth_streaming(count * row_bytes) && cols % Lanes::kWidth == 0;
      for_ranges(host, count, row_bytes, [=](int64_t begin, int64_t end) {
        expand<T, Lanes>(grad, entries, bags, means, kept, begin, end, streaming, static_cast<T*>(out));
      });
    });
  });
}

}  // namespace embedlab::cpu
