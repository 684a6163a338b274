/* Which changes git on the host would ignore. Only the workspace's own .gitignore files and .git/info/exclude
 * count, never the session's versions, and a file that the host tracks is not ignored. */
#pragma once
#include "changes/node.h"

/* For each node, the index of the topmost node that is ignored and is it or holds it; 0 if there is none.
 * The caller frees the list. Returns NULL with errno set. */
size_t *ignore_find(const struct scan *scan);
