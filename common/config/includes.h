/* Which files `include` stands for. */
#pragma once

#include "common/config/parse_state.h"

/* Replaces each glob among the config's includes, from number `first` on, by the files that it matches, and
 * refuses a file that would be read twice. `folder` is that of the including file. The error lacks the place.
 */
bool includes_expand(struct parse_state *state, size_t first, const char *folder);
