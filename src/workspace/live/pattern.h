/* Patterns for one file name: `*`, `?`, `[a-z]`, `[^a]` and `\` escapes. They match characters, not bytes,
 * which fnmatch does only with a locale; a static program has none. */
#pragma once
#include <stdbool.h>

bool pattern_is_valid(const char *pattern);

/* `pattern` must be valid. Takes time in proportion to the product of the two lengths at worst. */
bool pattern_matches(const char *pattern, const char *name);
