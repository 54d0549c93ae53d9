// Seeded inputs, and the calls of every Backend method that they allow.
#pragma once

#include <algorithm>
#include <span>

#include "harness.h"

namespace driver {

enum class Values {
  spread,    // of many magnitudes, so that a sum shows its order
  special,   // few distinct ones, with NaN, infinities, -0 and numbers whose products underflow
  countable  // small integers, whose sum has no order
};

class Inputs {
 public:
  explicit Inputs(uint64_t seed) : dice_(seed) {}

  int64_t below(int64_t bound) { return dice_() % bound; }
  bool one_in(int n) { return below(n) == 0; }
  int64_t one_of(std::initializer_list<int64_t> choices) { return choices.begin()[below(choices.size())]; }

  static int size_of(Dtype dtype) { return dtype == Dtype::float64 ? 8 : dtype == Dtype::float32 ? 4 : 2; }

  // The elements end where the allocation does. With `shifted` they start off its alignment.
  void* elements(Dtype dtype, int size, int64_t count, Values kind, bool shifted = false) {
    char* data = static_cast<char*>(memory_.allocate((count + shifted) * size)) + shifted * size;
    if (dtype == Dtype::bytes) {
      std::generate_n(data, count * size, [&] { return char(dice_()); });
      return data;
    }
    with_dtype(dtype, [&](auto zero) {
      using T = decltype(zero);
      std::generate_n(reinterpret_cast<T*>(data), count, [&] { return narrow<T>(value(kind)); });
    });
    return data;
  }

  Indices indices(const std::vector<int64_t>& values) {
    const bool wide = one_in(2) || std::ranges::any_of(values, [](int64_t v) { return v != int32_t(v); });
    const int size = wide ? 8 : 4, shift = one_in(2) ? size : 0;
    char* data = static_cast<char*>(memory_.allocate(values.size() * size + shift)) + shift;
    if (wide) std::ranges::copy(values, reinterpret_cast<int64_t*>(data));
    else std::ranges::copy(values, reinterpret_cast<int32_t*>(data));
    return {data, wide};
  }

  // `hot` of every 100 draws name one row.
  std::vector<int64_t> draws(int64_t count, int64_t rows, int64_t hot) {
    std::vector<int64_t> values(count);
    for (int64_t& value : values) value = below(100) < hot ? rows / 2 : below(rows);
    return values;
  }

  void* allocate(int64_t bytes) { return memory_.allocate(bytes); }

 private:
  double value(Values kind) {
    if (kind == Values::countable) return one_in(16) ? below(3) - 1 : 0;
    if (kind == Values::spread) {
      const int exponent = -64 - int(below(8));  // apart, since the order of arguments differs between CPUs
      return std::ldexp(double(int64_t(dice_())), exponent);
    }
    const double special[] = {NAN, INFINITY, -INFINITY, -0.0, 0.0, 1, -1, 2, 1e-30, -1e-30};
    return special[one_in(8) ? below(10) : 3 + below(7)];
  }

  std::mt19937_64 dice_;
  Memory memory_;
};

struct RowShape {
  int64_t rows, cols;
  std::vector<int64_t> indices;
  std::vector<int64_t> offsets;  // none: bags of `bag_size`
  int64_t bag_size = 1;
  bool extra_offset = false;
  bool plain = false;  // float32, contiguous and without options
  bool padded = false, mean = false;
};

// Draws a dtype, layouts and options. The calls stay valid while `in` does.
inline std::vector<Named> row_calls(Inputs& in, const RowShape& shape, const Backend& oracle,
                                    bool valid = true) {
  const auto chance = [&](int n) { return !shape.plain && in.one_in(n); };
  const Dtype dtype = shape.plain ? Dtype::float32 : Dtype(in.below(4));
  const int size = in.size_of(dtype);
  const int64_t rows = shape.rows, cols = shape.cols, count = shape.indices.size();
  const Values kind = chance(4) ? Values::special : Values::spread;
  const auto matrix = [&](int64_t height, Values values, bool any_columns) {
    Matrix m{nullptr, dtype, size, height, cols, chance(4) ? cols + in.one_of({1, 4, 8}) : cols, 1};
    if (any_columns && chance(8)) m.row_stride = 1, m.col_stride = height;
    if (!any_columns && values != Values::countable && chance(12)) m.row_stride = 0;
    const int64_t span = height && cols ? (height - 1) * m.row_stride + (cols - 1) * m.col_stride + 1 : 0;
    m.data = in.elements(dtype, size, span, values, chance(6));
    return m;
  };

  Bags bags{{}, 0, shape.bag_size ? count / shape.bag_size : 3, shape.bag_size, shape.mean || chance(3)};
  if (!shape.offsets.empty()) {
    const int64_t offsets = shape.offsets.size();
    bags = {in.indices(shape.offsets), offsets, offsets - shape.extra_offset, 0, bags.mean};
  }
  const Matrix table = matrix(rows, kind, true), grad = matrix(bags.count, kind, false);
  const int64_t padding = rows && (shape.padded || chance(2)) ? in.one_of({0, rows / 2, rows - 1}) : -1;
  const Entries bare{in.indices(shape.indices), count, rows, padding, nullptr, nullptr, nullptr};
  const NormLimit limit{0.3 * std::sqrt(double(cols)) * in.one_of({1, 1, 3}) / 3,
                        chance(2) ? (double[]){1, INFINITY, -INFINITY, 0, 3}[in.below(5)] : 2};

  Call helper;
  Entries scaled = bare;
  if (valid && chance(3)) {
    auto* frequencies = static_cast<int64_t*>(in.allocate(count * 8));
    oracle.count_frequencies(helper, bare, frequencies);
    scaled.frequencies = frequencies;
  }
  const int acc_size = std::max(size, 4);
  if (valid && chance(3)) {
    void* factors = in.allocate(count * acc_size);
    oracle.clip_factors(helper, table, bare, limit, factors);
    scaled.clip = factors;
  }
  Entries clipped = bare, weighted = bare;
  clipped.clip = scaled.clip;
  if (!bags.mean && chance(2)) weighted.weights = in.elements(dtype, size, count, kind, true);
  Entries pooled = scaled, termwise = weighted;
  pooled.weights = weighted.weights;
  termwise.frequencies = scaled.frequencies;
  const bool by_frequency = chance(3), wide_argmax = in.one_in(2), no_argmax = chance(4);

  // Atomic sums have the oracle's bits only where order cannot matter: on integers, or with no row named
  // twice.
  std::vector<int64_t> sorted = shape.indices;
  std::ranges::sort(sorted);
  const bool distinct = std::ranges::adjacent_find(sorted) == sorted.end();
  const Matrix countable = matrix(bags.count, distinct ? Values::spread : Values::countable, false);
  Entries atomic = bare;
  Bags atomic_bags = bags;
  atomic_bags.mean &= distinct;
  // Most countable weights are 0, which keeps a long bag's sums within bfloat16's integers.
  if (weighted.weights || (count > 256 && !distinct)) {
    atomic.weights = in.elements(dtype, size, count, distinct ? Values::spread : Values::countable);
  }
  if (distinct) atomic.frequencies = scaled.frequencies;

  int64_t* kept = nullptr;
  int64_t kept_count = count;
  if (padding >= 0) {
    kept_count -= std::ranges::count(shape.indices, padding);
    kept = static_cast<int64_t*>(in.allocate(kept_count * 8));
    for (int64_t i = 0, k = 0; i < count; ++i) {
      if (shape.indices[i] != padding) kept[k++] = i;
    }
  }

  const auto out = [=](Call& call, int64_t height) { return call.output(dtype, height * cols * size); };
  std::vector<Named> calls{
      {"lookup", [=](auto& b, Call& c) { b.lookup(c, table, scaled, out(c, count)); }},
      {"pool", [=](auto& b, Call& c) { b.pool(c, table, pooled, bags, out(c, bags.count)); }},
      {"pool_max",
       [=](auto& b, Call& c) {
         void* argmax =
             no_argmax ? nullptr : c.output(Dtype::bytes, bags.count * cols * (wide_argmax ? 8 : 4));
         b.pool_max(c, table, clipped, bags, out(c, bags.count), {argmax, wide_argmax});
       }},
      {"spread", [=](auto& b, Call& c) { b.spread(c, grad, weighted, bags, by_frequency, out(c, rows)); }},
      {"spread_coalesced",
       [=](auto& b, Call& c) {
         c.coalesced_row = {nullptr, dtype, cols * size};
         b.spread_coalesced(c, grad, weighted, bags, by_frequency);
       }},
      {"spread_atomic",
       [=](auto& b, Call& c) {
         void* sums = out(c, rows);
         b.spread_atomic(c, countable, atomic, atomic_bags, sums);
         // A product that underflows is -0 when fused with the add, as on the CPU, and +0 when added to the
         // zero fill.
         with_dtype(dtype, [&]<class T>(T) {
           for (T& x : std::span(static_cast<T*>(sums), rows * cols)) x = narrow<T>(widen(x) + 0);
         });
       }},
      {"spread_terms",
       [=](auto& b, Call& c) {
         b.spread_terms(c, grad, termwise, bags, kept, kept_count, out(c, kept_count));
       }},
      {"dot", [=](auto& b, Call& c) { b.dot(c, table, grad, scaled, bags, c.output(dtype, count * size)); }},
      {"count_frequencies",
       [=](auto& b, Call& c) {
         b.count_frequencies(c, bare, static_cast<int64_t*>(c.output(Dtype::bytes, count * 8)));
       }},
      {"clip_factors",
       [=](auto& b, Call& c) {
         b.clip_factors(c, table, bare, limit,
                        c.output(size == 8 ? dtype : Dtype::float32, count * acc_size));
       }},
      {"renorm",
       [=](auto& b, Call& c) {
         const int64_t span =
             rows && cols ? (rows - 1) * table.row_stride + (cols - 1) * table.col_stride + 1 : 0;
         Matrix copy = table;
         copy.data = memcpy(c.output(dtype, span * size), table.data, span * size);
         try {
           b.renorm(c, copy, bare, bags, limit);
         } catch (const std::runtime_error& error) {
           if (memcmp(copy.data, table.data, span * size))
             throw std::logic_error(std::string("the table changed before: ") + error.what());
           throw;
         }
       }},
  };
  const Method describe_bags = [=](const Backend& b, Call& c) {
    const auto array = [&](int64_t length) {
      return MutableIndices{c.output(Dtype::bytes, length * (wide_argmax ? 8 : 4)), wide_argmax};
    };
    b.describe_bags(c, bare, bags,
                    {no_argmax ? MutableIndices{} : array(count), array(bags.offset_count), !by_frequency});
  };
  if (valid && bags.offsets.data) calls.push_back({"describe_bags", describe_bags});
  return calls;
}

struct PickShape {
  int64_t outer, count, inner, rows;
  int64_t hot = 0;
  bool expanded = false;
  bool plain = false;
  bool shared = false;  // all planes have one index
  int64_t bad = 0;      // if not 0, one index has this value
};

inline std::vector<Named> pick_calls(Inputs& in, const PickShape& shape) {
  const auto chance = [&](int n) { return !shape.plain && in.one_in(n); };
  const int64_t outer = shape.outer, inner = shape.inner;
  struct Layout {
    int64_t outer, along, inner, span;
  };
  const auto layout = [&](int64_t along, int64_t width) {
    const int64_t pitch = width + (chance(4) ? in.one_of({1, 8}) : 0);
    Layout l = chance(6) ? Layout{1, outer, outer * along} : Layout{along * pitch, pitch, 1};
    if (chance(10)) l.outer = 0;
    if (chance(20)) l.inner = 0;
    l.span = outer && along && width
                 ? (outer - 1) * l.outer + (along - 1) * l.along + (width - 1) * l.inner + 1
                 : 0;
    return l;
  };
  const auto cube = [&](Dtype dtype, int size, int64_t along, Values kind) {
    const Layout l = layout(along, inner);
    return Cube{in.elements(dtype, size, l.span, kind, chance(6)), dtype, size, l.outer, l.along, l.inner};
  };

  Layout l = layout(shape.count, shape.expanded ? 1 : inner);
  if (shape.shared && l.span) {
    l.span -= (outer - 1) * l.outer;
    l.outer = 0;
  }
  std::vector<int64_t> values = in.draws(l.span, shape.rows, shape.hot);
  const bool skip_empty = shape.bad != -1 && chance(3);
  for (int64_t& value : values) value = skip_empty && in.one_in(5) ? -1 : value;
  if (shape.bad) values.back() = shape.bad;
  const Picks picks{in.indices(values),           outer,      shape.count, inner, l.outer, l.along,
                    shape.expanded ? 0 : l.inner, shape.rows, skip_empty};

  const Dtype dtype = shape.plain ? Dtype::float32 : Dtype(in.below(4));
  const int size = in.size_of(dtype), any_size = shape.plain ? 4 : 1 << in.below(5);
  const Cube source = cube(Dtype::bytes, any_size, shape.rows, Values::spread);
  const Cube grad = cube(dtype, size, shape.count, chance(4) ? Values::special : Values::spread);
  const Cube countable = cube(dtype, size, shape.count, Values::countable);
  const int64_t picked = outer * shape.count * inner, bytes = outer * shape.rows * inner * size;
  // The existing values are compared whole, gaps included. Special ones show a +0 added to an unnamed -0.
  const int64_t pitch = inner + (chance(3) ? in.one_of({1, 8}) : 0), shift = chance(4) ? size : 0;
  const int64_t span = outer && inner ? (outer * shape.rows - 1) * pitch + inner : 0;
  const void* existing = in.elements(dtype, size, span, chance(2) ? Values::special : Values::spread);
  const double alpha = chance(2) ? -0.3 : 1;
  const Method scatter_add = [=](const Backend& b, Call& c) {
    char* data = static_cast<char*>(c.output(dtype, shift + span * size)) + shift;
    b.scatter_add(c, grad, picks, {memcpy(data, existing, span * size), pitch, alpha});
  };
  const auto choose = [=, include_self = in.one_in(2)](const Cube& terms, Choice choice) -> Method {
    return [=](const Backend& b, Call& c) {
      const int step = terms.element_size;
      char* data = static_cast<char*>(c.output(terms.dtype, span * step));
      if (terms.dtype != Dtype::bytes) memcpy(data, existing, span * step);
      b.choose(c, terms, picks, {}, choice, include_self, {data, pitch, 1});
    };
  };
  std::vector<Named> calls{
      {"scatter_add", scatter_add},
      {"gather",
       [=](auto& b, Call& c) { b.gather(c, source, picks, c.output(Dtype::bytes, picked * any_size)); }},
      {"scatter", [=](auto& b, Call& c) { b.scatter(c, grad, picks, c.output(dtype, bytes)); }},
      {"scatter_coalesced",
       [=](auto& b, Call& c) {
         c.coalesced_row = {nullptr, dtype, size};
         b.scatter_coalesced(c, grad, picks);
       }},
      {"scatter_atomic",
       [=](auto& b, Call& c) { b.scatter_atomic(c, countable, picks, c.output(dtype, bytes)); }},
  };
  if (skip_empty) return calls;
  calls.push_back(
      {"assign", choose(cube(Dtype::bytes, any_size, shape.count, Values::spread), Choice::last)});
  calls.push_back({"extremes", choose(grad, in.one_in(2) ? Choice::greatest : Choice::least)});
  return calls;
}

}  // namespace driver
