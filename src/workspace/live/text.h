/* Passes over a regular file of any size in fixed memory. They fail with -1 and errno. */
#pragma once
#include "base/message.h"
#include "workspace/live/spool.h"

/* Writes `count` lines from line `first`, which counts from 1: without their endings, joined by "\n". */
MUST_CHECK int text_select_lines(int fd, uint64_t first, uint64_t count, struct spool *out);

/* Counts the occurrences of `old`, which is not empty. With `out`, also writes the file with each replaced.
 */
MUST_CHECK int text_replace(int fd, const struct field *old, const struct field *new, struct spool *out,
                            uint64_t *count);
