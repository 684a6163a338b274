/* One table of a repository that keeps its refs in git's reftable format. */
#pragma once
#include "changes/diff/git_refs.h"

/* Adds the table's refs and log entries to `refs`, deletions included. Fails if it is damaged. */
MUST_CHECK int reftable_parse(const char *bytes, size_t length, const char *store, struct git_refs *refs);

/* Appends a table to go on top of the stack that `refs` was loaded from. `updates` is a sorted list like
 * those of `refs`, in which an empty value is a deletion. */
void reftable_write(const struct git_refs *refs, const struct buffer *updates, struct buffer *table);
