/* The paths that a git index tracks. */
#pragma once
#include "changes/names.h"

/* Fills `tracked` from versions 2 to 4, with either kind of object id. Fails for a split or damaged index. */
MUST_CHECK int git_index_parse(const char *bytes, size_t length, struct names *tracked);

/* The same for the checkout at `directory`. One without .git, or without an index, tracks nothing. Fails if
 * the index is elsewhere, as a submodule's is. */
MUST_CHECK int git_index_load(int directory, struct names *tracked);

bool git_index_has(const struct names *tracked, const char *path);
