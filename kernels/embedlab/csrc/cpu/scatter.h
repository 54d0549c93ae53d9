// The ways to scatter elements without sorting them. All give the sort's bits.
#pragma once

#include "cpu/picks.h"

namespace embedlab::cpu {

// Where sums go: into existing values, or, without `adds`, over all of a fresh and contiguous `data`.
struct Output : Addend {
  bool adds;
};

bool suits_strips(Host&, const Cube& grad, const Picks&);
// Whether strips also fit in the cache and keep enough workers busy.
bool strips_are_best(Host&, const Cube& grad, const Picks&);
void scatter_strips(Host&, const Cube& grad, const Picks&, const Output&);

// For adding a few picks from each of many lines, as a router's top-k does.
bool suits_short_lines(Host&, const Picks&);
void add_short_lines(Host&, const Cube& terms, const Picks&, const Addend& into);

bool suits_tiles(Host&, const Cube& grad, const Picks&);
// The output must be contiguous.
void scatter_tiles(Host&, const Cube& grad, const Picks&, const Output&);

}  // namespace embedlab::cpu
