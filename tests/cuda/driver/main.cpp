// Races the emulated CUDA Backend against the CPU one, bit for bit.
//
//   driver CPU_LIBRARY EMULATED_LIBRARY GROUP [ROUNDS]
//
// It stops with status 1 after the first round with a disagreement, and ends by naming the kernels that ran.
#include <dlfcn.h>
#include <sys/mman.h>

#include <cstdio>
#include <map>
#include <set>
#include <sstream>

#include "edges.h"
#include "training.h"

namespace driver {
namespace {

const Backend *cpu, *cuda;
int64_t (*tune)(const char*, int64_t);
const char* (*launches)();
std::set<std::string> kernels;
int calls = 0, failures = 0;

void complain(const std::string& label, const std::string& what) {
  printf("FAILED %s: %s\n", label.c_str(), what.c_str());
  fflush(stdout);
  ++failures;
}

// Returns what the Backend threw, or nothing.
std::string attempt(const Backend& backend, const Method& method, Call& call) {
  try {
    method(backend, call);
    return "";
  } catch (const std::exception& error) {
    return error.what();
  }
}

void compare(const std::string& problem, const std::vector<Named>& methods) {
  for (const auto& [name, method] : methods) {
    const std::string label = name + " on " + problem;
    Call expected, actual;
    const std::string errors = attempt(*cpu, method, expected) + attempt(*cuda, method, actual);
    ++calls;
    if (!errors.empty()) complain(label, errors);
    else if (!std::ranges::equal(expected.results, actual.results, same_bits))
      complain(label, "the bits differ");

    std::istringstream names(launches());
    for (std::string kernel; names >> kernel;) {
      kernels.insert(kernel);
      if (kernel == "synchronize" && !name.ends_with("coalesced") && name != "ascends")
        complain(label, "a dense path synchronised");
    }
  }
}

void expect_assert(const std::string& problem, const std::vector<Named>& methods, const std::string& phrase) {
  for (const auto& [name, method] : methods) {
    const bool bagless = name == "lookup" || name == "count_frequencies" || name == "clip_factors";
    if (phrase == "offsets" && bagless) continue;
    Call call;
    const std::string error = attempt(*cuda, method, call);
    ++calls;
    if (!error.starts_with("device-side assert") || error.find(phrase) == error.npos) {
      complain(name + " on " + problem, "expected an assert about " + phrase + ", got '" + error + "'");
    }
  }
}

void set(const char* knob, int64_t value) {
  if (tune(knob, value) < 0) throw std::logic_error(std::string("tuning.h refuses the value of ") + knob);
}

// The switches take turns, so that even two rounds have each one on and off.
void draw_tuning(Inputs& in, int seed) {
  set("threads", in.one_of({32, 128, 256}));
  set("window", in.one_of({0, 0, 0, 1, 8, 16, 50, 128}));
  set("busy_threads", in.one_of({0, 1, 512}));
  set("prefetch", seed % 3 != 1);
  set("slice_bytes", in.one_of({0, 1, 1, 40, 128 << 10}));
  set("fold_levels", seed % 4 != 1);
  set("merge_limit", in.one_of({0, 32768}));
  set("direct_work", in.one_of({0, 1 << 24, 1 << 24}));
  set("line_limit", in.one_of({0, 4096, 4096, 4096}));
  set("sparing_bytes", in.one_of({0, 64}));
  set("wide", in.one_in(4));
}

std::vector<int64_t> offsets_of(const std::vector<int64_t>& sizes) {
  std::vector<int64_t> offsets{0};
  for (const int64_t size : sizes) offsets.push_back(offsets.back() + size);
  return offsets;
}

RowShape draw_rows(Inputs& in) {
  RowShape shape{in.one_of({1, 2, 7, 64, 300, 3000}), in.one_of({0, 1, 3, 4, 8, 12, 16, 33, 40, 136})};
  std::vector<int64_t> sizes(in.one_of({1, 1, 2, 5, 9}));
  int64_t count;
  if (in.one_in(2)) {
    for (int64_t& size : sizes) size = in.one_of({0, 0, 1, 2, 5, 9, 32, 63, 64, 65, 128, 200});
    shape.offsets = offsets_of(sizes);
    count = shape.offsets.back();
    shape.extra_offset = in.one_in(2);
    // The tail joins the last bag, so the extra offset may fall short.
    if (shape.extra_offset) shape.offsets.back() -= in.below(sizes.back() + 1);
    else shape.offsets.pop_back();
  } else {
    shape.bag_size = in.one_of({0, 1, 1, 1, 3, 32, 64, 65, 130});
    count =
        shape.bag_size * (shape.bag_size == 1 ? in.one_of({0, 1, 5, 64, 65, 256, 257, 600}) : sizes.size());
  }
  shape.indices = in.draws(count, shape.rows, in.one_of({0, 0, 50, 100}));
  return shape;
}

PickShape draw_picks(Inputs& in) {
  const int64_t count = in.one_of({0, 1, 3, 8, 9, 32, 33, 64, 65, 300});
  return {in.one_of({0, 1, 1, 1, 2, 3}),     count,
          in.one_of({0, 1, 1, 2, 5, 8, 16}), in.one_of({1, 2, 5, 32, 100, count > 9 ? 7000 : 10}),
          in.one_of({0, 0, 50, 100}),        in.one_in(3)};
}

// Runs that end just before, at and just after each border of the summation tree, from unaligned starts.
void long_runs(Inputs& in, const std::string& label, const std::vector<int64_t>& lengths, int64_t cols) {
  const std::vector<int64_t> offsets = offsets_of(lengths);
  RowShape by_row{int64_t(lengths.size()), cols};
  for (size_t row = 0; row < lengths.size(); ++row) by_row.indices.resize(offsets[row + 1], row);
  for (int64_t& index : by_row.indices) std::swap(index, by_row.indices[in.below(offsets.back())]);
  RowShape by_bag{50, cols, in.draws(offsets.back(), 50, in.one_of({0, 99})), offsets, 0, true};
  by_bag.padded = by_bag.mean = in.one_in(2);  // which makes the levels count terms

  const auto only = [&](std::vector<Named> methods, const std::set<std::string>& names) {
    std::erase_if(methods, [&](const Named& method) { return !names.contains(method.name); });
    return methods;
  };
  compare("long rows, " + label,
          only(row_calls(in, by_row, *cpu), {"spread", "spread_coalesced", "count_frequencies"}));
  compare("long bags, " + label, only(row_calls(in, by_bag, *cpu), {"pool", "pool_max", "spread"}));
}

// Offsets and keys past 2^32, in a mapping of which only the pages in use exist.
void far_apart(Inputs& in, const std::string& label) {
  const int64_t rows = 5, cols = in.one_of({3, 8}), stride = int64_t(3) << 29, bytes = rows * stride * 2,
                count = 150;
  void* data =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) throw std::bad_alloc();
  const Dtype dtype = Dtype::bfloat16;
  for (int64_t row = 0; row < rows; ++row) {
    memcpy(static_cast<BFloat16*>(data) + row * stride, in.elements(dtype, 2, cols, Values::spread),
           cols * 2);
  }
  const Matrix far{data, dtype, 2, rows, cols, stride, 1};
  const Cube cube{data, dtype, 2, 0, stride, 1};
  const Bags bags{{}, 0, rows, count / rows, false};
  const Entries near{in.indices(in.draws(count, rows, 0)), count, rows, -1};
  const int64_t many = in.one_of({INT32_MAX, int64_t(1) << 31, int64_t(1) << 40});
  const Entries huge{in.indices(in.draws(count, many, 60)), count, many, many - 1};
  const Picks picks{near.indices, 1, count / cols, cols, 0, cols, 1, rows, false};
  const Picks huge_picks{huge.indices, 1, rows, cols, 0, 1, 0, many, false};
  const auto out = [=](Call& call, int64_t height) { return call.output(dtype, height * cols * 2); };
  compare(label,
          {
              {"lookup", [=](auto& b, Call& c) { b.lookup(c, far, near, out(c, count)); }},
              {"pool", [=](auto& b, Call& c) { b.pool(c, far, near, bags, out(c, rows)); }},
              {"pool_max", [=](auto& b, Call& c) { b.pool_max(c, far, near, bags, out(c, rows), {}); }},
              {"spread", [=](auto& b, Call& c) { b.spread(c, far, near, bags, false, out(c, rows)); }},
              {"dot", [=](auto& b, Call& c) { b.dot(c, far, far, near, bags, c.output(dtype, count * 2)); }},
              {"clip_factors",
               [=](auto& b, Call& c) {
                 b.clip_factors(c, far, near, {0.1, 2}, c.output(Dtype::float32, count * 4));
               }},
              {"gather", [=](auto& b, Call& c) { b.gather(c, cube, picks, out(c, picks.count)); }},
              {"spread_coalesced",
               [=](auto& b, Call& c) {
                 c.coalesced_row = {nullptr, dtype, cols * 2};
                 b.spread_coalesced(c, far, huge, bags, false);
               }},
              {"scatter_coalesced",
               [=](auto& b, Call& c) {
                 c.coalesced_row = {nullptr, dtype, 2};
                 b.scatter_coalesced(c, cube, huge_picks);
               }},
          });
  munmap(data, bytes);
}

using Group = void (*)(Inputs&, const std::string&);

const std::map<std::string, Group> groups{
    {"rows", [](Inputs& in, auto& label) { compare(label, row_calls(in, draw_rows(in), *cpu)); }},
    {"picks", [](Inputs& in, auto& label) { compare(label, pick_calls(in, draw_picks(in))); }},
    {"edges", [](Inputs& in, auto& label) { compare(label, edge_calls(in, draw_edges(in))); }},
    {"long_edges",
     [](Inputs& in, auto& label) {
       compare(label,
               edge_calls(in, {50, 3, in.one_of({4096, 4200}), in.one_of({1, 2}), in.one_of({1, 4}), 99}));
     }},
    {"bad_edges",
     [](Inputs& in, auto& label) {
       EdgeShape shape = draw_edges(in);
       shape.count += 1;
       (in.one_in(2) ? shape.bad_sender : shape.bad_receiver) = true;
       expect_assert(label, edge_calls(in, shape), "index out of range");
     }},
    {"training",
     [](Inputs& in, auto& label) {
       compare(label, update_calls(in));
       compare(label, {interleave_call(in)});
     }},
    {"bad_training",
     [](Inputs& in, auto& label) {
       expect_assert(label, update_calls(in, true), "index out of range");
       expect_assert(label, {interleave_call(in, Fault::index)}, "index out of range");
       expect_assert(label, {interleave_call(in, Fault::offset)}, "offsets");
     }},
    {"long_runs",
     [](Inputs& in, auto& label) {
       long_runs(in, label, {in.below(70), 4097, 64, 65, in.one_of({4095, 4096, 4160, 8193}), 129, 1},
                 in.one_of({1, 5, 8}));
     }},
    {"huge_runs",
     [](Inputs& in, auto& label) {
       long_runs(in, label, {in.below(70), 64 * 4096 + in.one_of({1, 4097}), 70}, 1);
     }},
    {"long_lines",
     [](Inputs& in, auto& label) {
       compare(label, pick_calls(in, {1, in.one_of({4095, 4096, 4097}), in.one_of({1, 2}),
                                      in.one_of({1, 3, 4096}), in.one_of({0, 90, 100}), in.one_in(4)}));
     }},
    {"shared_index",
     [](Inputs& in, auto& label) {
       compare(label, pick_calls(in, {in.one_of({2, 3, 9, 40}), in.one_of({2, 33, 65, 300}),
                                      in.one_of({1, 1, 2, 8, 12}), in.one_of({1, 5, 8, 100}),
                                      in.one_of({0, 90}), true, false, true}));
     }},
    {"far_apart", far_apart},
    {"bad_indices",
     [](Inputs& in, auto& label) {
       RowShape rows = draw_rows(in);
       const auto bad = [&](int64_t bound) {
         return in.one_of({-1, -2, bound, INT32_MIN, int64_t(1) << 32, INT64_MAX});
       };
       if (!rows.indices.empty()) {
         rows.indices[in.below(rows.indices.size())] = bad(rows.rows);
         expect_assert(label, row_calls(in, rows, *cpu, false), "index out of range");
       }
       PickShape picks = draw_picks(in);
       picks.bad = bad(picks.rows);
       if (picks.outer && picks.count && picks.inner)
         expect_assert(label, pick_calls(in, picks), "index out of range");
     }},
    {"bad_offsets",
     [](Inputs& in, auto& label) {
       RowShape shape = draw_rows(in);
       if (shape.offsets.empty()) shape.offsets = {0, 0, 0};
       const int64_t at = in.below(shape.offsets.size()), beyond = shape.indices.size() + 1;
       shape.offsets[at] = in.one_of({at ? shape.offsets[at - 1] - 1 : 1, beyond, -5, INT64_MAX, INT64_MIN});
       expect_assert(label, row_calls(in, shape, *cpu, false), "offsets");
     }},
};

// What typical calls launch, under the default tuning unless they name a knob, and their scratch.
void print_launches() {
  Inputs in(0);
  const auto print = [](const char* problem, const std::vector<Named>& methods,
                        const std::set<std::string>& names) {
    for (const auto& [name, method] : methods) {
      if (!names.contains(name)) continue;
      Call call;
      method(*cuda, call);
      printf("%s %s|%s|%ld\n", problem, name.c_str(), launches(), long(call.scratch_bytes));
    }
  };
  const auto rows = [&](int64_t count, int64_t size, int64_t hot, std::vector<int64_t> offsets = {}) {
    return row_calls(in, {1000, 16, in.draws(count, 1000, hot), offsets, size, false, true}, *cpu);
  };
  print("five", rows(5, 1, 0), {"lookup", "spread"});
  print("uniform", rows(16384, 32, 0), {"pool", "pool_max", "spread", "spread_atomic", "renorm"});
  print("hot", rows(16384, 32, 100), {"spread"});
  print("large", rows(65536, 32, 0), {"spread", "spread_coalesced"});
  print("ragged", rows(16384, 0, 0, {0, 3, 16000}), {"pool"});
  print("lines", pick_calls(in, {4, 1024, 1, 1024, 0, false, true}), {"gather", "scatter", "scatter_add"});
  print("column", pick_calls(in, {64, 1, 1, 30000, 0, false, true}), {"scatter", "scatter_add"});
  print("expanded", pick_calls(in, {1, 4096, 16, 4096, 0, true, true}), {"scatter", "scatter_add"});

  print("plane", pick_calls(in, {1, 5000, 1, 9000, 0, false, true}), {"scatter_add"});
  print("planes", pick_calls(in, {50, 5000, 1, 9000, 0, false, true, true}), {"scatter", "scatter_add"});

  print("one", {interleave_call(in, Fault::none, 1)}, {"interleave"});
  print("many", {interleave_call(in, Fault::none, 26)}, {"interleave"});

  const auto print_tuned = [&](const char* knob, int64_t value, const char* problem, auto methods,
                               auto name) {
    const int64_t usual = tune(knob, value);
    print((std::string(problem) + " " + knob + "=" + std::to_string(value)).c_str(), methods, {name});
    set(knob, usual);
  };
  const auto narrow = row_calls(in, {1000, 4, in.draws(1000, 1000, 0), {}, 1, false, true}, *cpu);
  print("narrow", narrow, {"spread"});
  print_tuned("slice_bytes", 0, "narrow", narrow, "spread");
  print_tuned("slice_bytes", 1, "narrow", narrow, "spread");
  print("ragged", rows(16384, 0, 0, {0, 3, 16000}), {"pool_max"});
  print_tuned("fold_levels", 0, "ragged", rows(16384, 0, 0, {0, 3, 16000}), "pool");
  // 16,384 entries of 4 vectors make 4,096 threads at a window of 16, and there are 132 multiprocessors.
  for (const int64_t busy : {0, 15, 16})
    print_tuned("busy_threads", busy, "uniform", rows(16384, 32, 0), "spread");

  // Refused on its shape alone, before anything is read.
  Call call;
  const Method too_many = [](const Backend& backend, Call& call) {
    const int64_t count = int64_t(1) << 31;
    backend.spread(call, {nullptr, Dtype::float32, 4, count, 1, 1, 1}, {{}, count, 1, -1}, {{}, 0, count, 1},
                   false, nullptr);
  };
  printf("too_many spread|%s|0\n", attempt(*cuda, too_many, call).c_str());
}

template <class Function>
Function find(const char* path, const char* name) {
  void* library = dlopen(path, RTLD_NOW);
  void* symbol = library ? dlsym(library, name) : nullptr;
  if (!symbol) throw std::runtime_error(dlerror());
  return reinterpret_cast<Function>(symbol);
}

}  // namespace
}  // namespace driver

EMBEDLAB_EXPORT int main(int, char** arguments) {
  using namespace driver;
  cpu = find<embedlab_backend_getter>(arguments[1], "embedlab_cpu_backend")();
  cuda = find<embedlab_backend_getter>(arguments[2], "embedlab_cuda_backend")();
  tune = find<decltype(tune)>(arguments[2], "embedlab_cuda_tune");
  launches = find<decltype(launches)>(arguments[2], "embedlab_emulated_launches");
  const std::string group = arguments[3];
  if (group == "launches") return print_launches(), 0;

  for (int seed = 0; seed < atoi(arguments[4]) && failures == 0; ++seed) {
    Inputs in(seed);
    draw_tuning(in, seed);
    groups.at(group)(in, "seed " + std::to_string(seed));
  }
  printf("%d calls, kernels:", calls);
  for (const std::string& kernel : kernels) printf(" %s", kernel.c_str());
  printf("\n");
  return failures > 0;
}
