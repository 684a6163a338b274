/* User namespaces that exist only to describe an idmapped mount. */
#pragma once
#include "base/cleanup.h"
#include "plan/plan.h"

/* Returns one that swaps `owner` with `sandbox` and leaves every other id alone, or -1 with errno set. The
 * descriptor belongs to a cache, and is valid until the next call. */
MUST_CHECK int idmap_swapping(struct ids owner, struct ids sandbox);
