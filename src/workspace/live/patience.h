/* The time limit of the call in progress. A sandbox can grow a tree as fast as the worker walks it, so every
 * loop over its files asks here. A worker makes one call at a time. */
#pragma once
#include "base/cleanup.h"

enum { PATIENCE_SECONDS = 120 };

void patience_renew(void);

/* Returns -1 with ETIMEDOUT once the time is up. A process that never renews has no limit. */
MUST_CHECK int patience_check(void);
