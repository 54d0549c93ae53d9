// The CPU Backend. Its methods are defined in the files named for them.
#pragma once

#include "common/backend.h"

namespace embedlab::cpu {

class Kernels final : public Backend {
 public:
  void lookup(Host&, const Matrix&, const Entries&, void*) const override;
  void pool(Host&, const Matrix&, const Entries&, const Bags&, void*) const override;
  void pool_max(Host&, const Matrix&, const Entries&, const Bags&, void*,
                const MutableIndices&) const override;
  void describe_bags(Host&, const Entries&, const Bags&, const BagDetails&) const override;
  void spread(Host&, const Matrix&, const Entries&, const Bags&, bool, void*) const override;
  void spread_coalesced(Host&, const Matrix&, const Entries&, const Bags&, bool) const override;
  void spread_atomic(Host&, const Matrix&, const Entries&, const Bags&, void*) const override;
  void spread_terms(Host&, const Matrix&, const Entries&, const Bags&, const int64_t*, int64_t,
                    void*) const override;
  void dot(Host&, const Matrix&, const Matrix&, const Entries&, const Bags&, void*) const override;
  void count_frequencies(Host&, const Entries&, int64_t*) const override;
  void clip_factors(Host&, const Matrix&, const Entries&, const NormLimit&, void*) const override;
  void renorm(Host&, const Matrix&, const Entries&, const Bags&, const NormLimit&) const override;
  void gather(Host&, const Cube&, const Picks&, void*) const override;
  void scatter(Host&, const Cube&, const Picks&, void*) const override;
  void scatter_coalesced(Host&, const Cube&, const Picks&) const override;
  void scatter_atomic(Host&, const Cube&, const Picks&, void*) const override;
  void scatter_add(Host&, const Cube&, const Picks&, const Addend&) const override;
  bool fuses_row_adds() const override { return true; }
  void choose(Host&, const Cube&, const Picks&, const Senders&, Choice, bool, const Addend&) const override;
  void sum_edges(Host&, const Matrix&, const Edges&, bool, void*, const Addend&) const override;
  void dot_edges(Host&, const Matrix&, const Matrix&, const Edges&, void*) const override;
  bool ascends(Host&, const Entries&) const override;
  void update(Host&, const Matrix&, const Entries&, const Update&) const override;
  void interleave(Host&, const Entries&, const Bags&, const Tables&, const Interleaved&) const override;
};

}  // namespace embedlab::cpu
