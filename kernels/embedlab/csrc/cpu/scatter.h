// The two ways to scatter elements without sorting them. Both give the sort's bits.
#pragma once

#include "cpu/picks.h"

namespace embedlab::cpu {

bool suits_strips(Host&, const Cube& grad, const Picks&);
// Whether strips also fit in the cache and keep enough workers busy.
bool strips_are_best(Host&, const Cube& grad, const Picks&);
void scatter_strips(Host&, const Cube& grad, const Picks&, void* out);

bool suits_tiles(Host&, const Cube& grad, const Picks&);
void scatter_tiles(Host&, const Cube& grad, const Picks&, void* out);

}  // namespace embedlab::cpu
