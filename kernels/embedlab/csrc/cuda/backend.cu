// The CUDA Backend. This is the one file that compiles the kernels; each header holds kernels and their
// launcher.
#include "cuda/atomic.cuh"
#include "cuda/choose.cuh"
#include "cuda/copy.cuh"
#include "cuda/describe_bags.cuh"
#include "cuda/edges.cuh"
#include "cuda/interleave.cuh"
#include "cuda/lanes.cuh"
#include "cuda/pool.cuh"
#include "cuda/pool_max.cuh"
#include "cuda/scatter.cuh"
#include "cuda/spread.cuh"
#include "cuda/tally.cuh"
#include "cuda/update.cuh"

namespace embedlab::gpu {
namespace {

class CudaBackend final : public Backend {
 public:
  void lookup(Host&, const Matrix& table, const Entries& entries, void* out) const override {
    gpu::lookup(table, entries, out);
  }

  void pool(Host& host, const Matrix& table, const Entries& entries, const Bags& bags,
            void* out) const override {
    gpu::pool(host, table, entries, bags, out);
  }

  void pool_max(Host& host, const Matrix& table, const Entries& entries, const Bags& bags, void* out,
                const MutableIndices& argmax) const override {
    gpu::pool_max(host, table, entries, bags, out, argmax);
  }

  void describe_bags(Host& host, const Entries& entries, const Bags& bags,
                     const BagDetails& out) const override {
    gpu::describe_bags(host, entries, bags, out);
  }

  void spread(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags, bool by_frequency,
              void* out) const override {
    if (grad.cols == 0) return validate(entries, bags);
    sum_dense(host, transpose_of(host, grad, entries, bags), by_frequency, out);
  }

  void spread_coalesced(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags,
                        bool by_frequency) const override {
    sum_coalesced(host, transpose_of(host, grad, entries, bags), by_frequency, 1);
  }

  void spread_atomic(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags,
                     void* out) const override {
    if (grad.cols == 0) return validate(entries, bags);
    sum_atomic(host, transpose_of(host, grad, entries, bags), out);
  }

  void spread_terms(Host& host, const Matrix& grad, const Entries& entries, const Bags& bags,
                    const int64_t* kept, int64_t count, void* out) const override {
    gpu::spread_terms(host, grad, entries, bags, kept, count, out);
  }

  void dot(Host& host, const Matrix& table, const Matrix& grad, const Entries& entries, const Bags& bags,
           void* out) const override {
    gpu::dot(host, table, grad, entries, bags, out);
  }

  void count_frequencies(Host& host, const Entries& entries, int64_t* out) const override {
    gpu::count_frequencies(host, entries, out);
  }

  void clip_factors(Host&, const Matrix& table, const Entries& entries, const NormLimit& limit,
                    void* out) const override {
    clip(table, entries, limit, out, nullptr);
  }

  void renorm(Host& host, const Matrix& table, const Entries& entries, const Bags& bags,
              const NormLimit& limit) const override {
    gpu::renorm(host, table, entries, bags, limit);
  }

  void gather(Host&, const Cube& source, const Picks& picks, void* out) const override {
    copy_picks(source, picks, Bounds(picks), out);
  }

  void scatter(Host& host, const Cube& grad, const Picks& picks, void* out) const override {
    gpu::scatter(host, grad, picks, out);
  }

  void scatter_coalesced(Host& host, const Cube& grad, const Picks& picks) const override {
    sum_coalesced(host, transpose_of(grad, picks), false, picks_rows(picks) ? picks.inner : 1);
  }

  void scatter_atomic(Host& host, const Cube& grad, const Picks& picks, void* out) const override {
    sum_atomic(host, transpose_of(grad, picks), out);
  }

  void scatter_add(Host& host, const Cube& terms, const Picks& picks, const Addend& into) const override {
    if (picks.outer * picks.count * picks.inner > 0) gpu::scatter(host, terms, picks, nullptr, into);
  }

  void choose(Host& host, const Cube& terms, const Picks& picks, const Senders& senders, Choice choice,
              bool include_self, const Addend& into) const override {
    if (picks.outer * picks.count * picks.inner == 0) return;
    if (choice == Choice::last) assign_last(host, terms, picks, into);
    else keep_extremes(terms, picks, senders, choice == Choice::least, include_self, into);
  }

  void sum_edges(Host& host, const Matrix& values, const Edges& edges, bool mean, void* out,
                 const Addend& into) const override {
    gpu::sum_edges(host, values, edges, mean, out, into);
  }

  void dot_edges(Host&, const Matrix& values, const Matrix& grad, const Edges& edges,
                 void* out) const override {
    gpu::dot_edges(values, grad, edges, out);
  }

  bool ascends(Host& host, const Entries& entries) const override { return gpu::ascends(host, entries); }

  void update(Host& host, const Matrix& grad, const Entries& entries, const Update& update) const override {
    gpu::update(host, grad, entries, update);
  }

  void interleave(Host& host, const Entries& entries, const Bags& bags, const Tables& tables,
                  const Interleaved& out) const override {
    gpu::interleave(host, entries, bags, tables, out);
  }
};

const CudaBackend backend;

}  // namespace
}  // namespace embedlab::gpu

EMBEDLAB_EXPORT const embedlab::Backend* embedlab_cuda_backend() { return &embedlab::gpu::backend; }

// For the sweep and the tests. No kernel call may be running on another thread.
EMBEDLAB_EXPORT int64_t embedlab_cuda_tune(const char* name, int64_t value) {
  return embedlab::gpu::tune(name, value);
}
