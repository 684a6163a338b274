/* `rm -rf` in a workspace that is in use. Unlike tree_clear, it is safe against a link that is swapped in. */
#pragma once
#include "base/cleanup.h"

/* Removes `name` and all beneath it, however deep, unlocking directories on the way. A missing name succeeds.
 * Stops with EBUSY at a mount point. */
MUST_CHECK int remove_tree(int parent, const char *name);
