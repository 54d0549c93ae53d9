// Runs every method of the CPU Backend on seeded problems, and prints a hash of each call's results.
#include <cstdio>

#include "../cuda/driver/edges.h"
#include "../cuda/driver/training.h"

using namespace driver;

extern "C" const Backend* embedlab_cpu_backend();

// FNV-1a, with every NaN hashed alike.
uint64_t hash_of(const Call& call) {
  uint64_t hash = 14695981039346656037u;
  const auto take = [&](const void* data, int64_t bytes) {
    for (const uint8_t byte : std::span(static_cast<const uint8_t*>(data), bytes))
      hash = (hash ^ byte) * 1099511628211u;
  };
  for (const Result& result : call.results) {
    if (result.dtype == Dtype::bytes) take(result.data, result.bytes);
    else
      with_dtype(result.dtype, [&]<class T>(T) {
        for (const T& x : std::span(static_cast<const T*>(result.data), result.bytes / sizeof(T)))
          std::isnan(widen(x)) ? take("NaN", 3) : take(&x, sizeof x);
      });
  }
  return hash;
}

int main() {
  const Backend& backend = *embedlab_cpu_backend();
  for (int seed = 0; seed < 120; ++seed) {
    Inputs in(seed);
    const auto print = [&](const std::vector<Named>& methods) {
      for (const auto& [name, method] : methods) {
        Call call;
        call.thread_count = 1 + seed % 3;
        method(backend, call);
        printf("%d %s %lx\n", seed, name.c_str(), hash_of(call));
      }
    };
    RowShape rows{in.one_of({1, 7, 300, 3000}), in.one_of({1, 3, 8, 16, 24, 33, 64, 100, 136, 300})};
    rows.bag_size = in.one_of({1, 3, 64, 65, 200});
    const int64_t count = rows.bag_size * in.one_of({1, 5, 45});
    rows.indices = in.draws(count, rows.rows, in.one_of({0, 50, 100}));
    print(row_calls(in, rows, backend));
    print(pick_calls(in, {in.one_of({1, 3, 40}), in.one_of({1, 8, 65, 300}), in.one_of({1, 1, 5, 16}),
                          in.one_of({1, 5, 64, 2000}), in.one_of({0, 50}), in.one_in(4)}));
    print(edge_calls(in, draw_edges(in)));
    print(update_calls(in));
    print({interleave_call(in)});
  }
}
