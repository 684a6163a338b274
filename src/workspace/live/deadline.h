/* The time limit of the call in progress. A sandbox can grow a tree as fast as the worker walks it, so every
 * loop over its files asks here. A worker makes one call at a time. */
#pragma once
#include "base/directory.h"

enum { MAX_CALL_SECONDS = 120 };

void deadline_renew(void);

/* Returns -1 with ETIMEDOUT once the time is up. A process that never renews has no limit. */
MUST_CHECK int deadline_check(void);

/* `directory_next`, which also fails when the time is up. */
MUST_CHECK int deadline_next_entry(DIR *directory, const struct dirent **entry);
