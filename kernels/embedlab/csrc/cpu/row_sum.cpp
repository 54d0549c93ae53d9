#include "cpu/row_sum.h"

namespace embedlab::cpu {
namespace {

bool are_singles(const Batch& batch) {
  if (batch.divisors || batch.bounds[batch.count] - batch.bounds[0] != batch.count) return false;
  // Then a longer segment means an empty one. Four at a time, as bags of one feel this test.
  Vector<int64_t, 4> empty = {};
  int64_t k = 0;
  for (; k + 4 <= batch.count; k += 4)
    empty |= read<decltype(empty)>(batch.bounds + k) == read<decltype(empty)>(batch.bounds + k + 1);
  for (; k < batch.count; ++k) empty[0] |= batch.bounds[k] == batch.bounds[k + 1];
  return !(empty[0] | empty[1] | empty[2] | empty[3]);
}

template <class A>
void add_into(char* sum, const char* term, int64_t bytes) {
  using Value = typename Simd<A>::Value;
  int64_t at = 0;
  for (; at + int64_t(sizeof(Value)) <= bytes; at += sizeof(Value))
    write(sum + at, read<Value>(sum + at) + read<Value>(term + at));
  for (; at < bytes; at += sizeof(A)) write(sum + at, read<A>(sum + at) + read<A>(term + at));
}

}  // namespace

void RowSum::batch(const Batch& whole) {
  const int64_t row_bytes = plan_.row_bytes;
  const bool gathers = plan_.gathered && whole.count > 0 &&
                       whole.rows[whole.count - 1] - whole.rows[0] == (whole.count - 1) * row_bytes;
  if (!gathers) return in_groups(whole);
  alignas(kLine) char buffer[RowPlan::kGatheredBytes];
  char* rows[RowPlan::kGatheredRows];
  for (int64_t k = 0; k < std::min(plan_.gathered, whole.count); ++k) rows[k] = buffer + k * row_bytes;
  for (int64_t first = 0; first < whole.count; first += plan_.gathered) {
    Batch part = whole.part(first, std::min(first + plan_.gathered, whole.count));
    part.rows = rows;
    in_groups(part);
    stream(whole.rows[first], buffer, part.count * row_bytes);
  }
}

void RowSum::in_groups(const Batch& whole) {
  const int64_t* const bounds = whole.bounds;
  const bool singles = plan_.copies_singles && are_singles(whole);
  for (int64_t first = 0, stop; first < whole.count; first = stop) {
    list(bounds[first], bounds[first + 1]);
    if (singles) {
      stop = std::min(whole.count, first + stop_ - bounds[first]);
      plan_.sums.copy(job(whole.part(first, stop), {}));
      continue;
    }
    const int64_t limit = std::min(bounds[first] + plan_.group, stop_);
    stop = bounds[whole.count] <= limit ? whole.count : first + 1;
    while (stop < whole.count && bounds[stop + 1] <= limit) ++stop;
    add_tiles(whole.part(first, stop), {});
  }
}

void RowSum::long_segment(int64_t begin, int64_t end, Target target) {
  if (end - begin <= kChunk) return chunk(begin, end, partial_, target);
  combine_levels(ceil_div(end - begin, kChunk), target, [&](int64_t k) {
    chunk(begin + k * kChunk, std::min(end, begin + (k + 1) * kChunk), partial_);
    return partial_;
  });
}

void RowSum::chunk(int64_t begin, int64_t end, char* partial, Target target) {
  for (int64_t at = begin; at < end; at += plan_.group) {
    const int64_t bounds[] = {at, std::min(end, at + plan_.group)};
    list(at, bounds[1]);
    add_tiles({1, bounds, &target.row, &target.divisor},
              {at == begin ? nullptr : partial, bounds[1] == end && target.row ? nullptr : partial});
  }
}

void RowSum::combine(const char* chunk_sums, int64_t chunks, Target target) {
  combine_levels(chunks, target, [&](int64_t k) { return chunk_sums + k * plan_.sum_bytes; });
}

template <class NextChunk>
void RowSum::combine_levels(int64_t chunks, Target target, NextChunk next_chunk) {
  const int depth = levels_above(chunks);
  const int64_t bytes = plan_.sum_bytes;
  const auto add = terms_.source.dtype == Dtype::float64 ? add_into<double> : add_into<float>;
  const auto level = [&](int l) { return partial_ + (1 + l) * bytes; };
  memset(level(0), 0, depth * bytes);
  for (int64_t k = 0; k < chunks; ++k) {
    add(level(0), next_chunk(k), bytes);
    // A full level carries into the next. At the end all do; an empty one adds +0, which changes no sum.
    int64_t filled = k + 1;
    for (int l = 0; l + 1 < depth && (filled % kChunk == 0 || k + 1 == chunks); ++l, filled /= kChunk) {
      add(level(l + 1), level(l), bytes);
      memset(level(l), 0, bytes);
    }
  }
  const int64_t no_terms[] = {first_, first_};
  add_tiles({1, no_terms, &target.row, &target.divisor}, {level(depth - 1), nullptr});
}

void RowSum::list(int64_t begin, int64_t end) {
  if (begin >= first_ && end <= stop_) return;
  first_ = begin;
  stop_ = std::min(std::max(end, begin + (terms_.copied ? plan_.group : kListedTerms)), terms_.count);
  const int64_t wanted = stop_ - first_ + plan_.lookahead, listed = std::min(wanted, terms_.count - first_);
  terms_.list(first_, first_ + listed, {rows_, weights_, copies_});
  std::fill(rows_ + listed, rows_ + wanted, static_cast<const char*>(terms_.source.data));
}

TileJob RowSum::job(const Batch& batch, Partials partials) const {
  const int64_t skipped = batch.bounds[0] - first_, weight_bytes = std::max(terms_.source.element_size, 4);
  return {plan_.shape, rows_ + skipped, weights_ + skipped * weight_bytes, batch, partials};
}

void RowSum::add_tiles(const Batch& batch, Partials partials) {
  const TileJob whole = job(batch, partials);
  const TileSums& sums = plan_.sums;
  if (plan_.usual_tiles) sums.by_size[sums.usual - 1](whole, 0, plan_.usual_tiles);
  sums.by_size[plan_.last_tile - 1](whole, plan_.usual_tiles * sums.usual, 1);
}

}  // namespace embedlab::cpu
