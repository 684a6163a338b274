/* Makes a copy of the session's side of one node: a file with its holes, a link, or an empty directory.
 * Set-id bits and the session's extended attributes are left behind. */
#pragma once
#include "changes/node.h"

struct replica {
    const struct look *owner;
    const struct buffer *content; /* for a file, in place of its own; or NULL */
    bool inherits;                /* it keeps the ACL and user attributes of the file that it will replace */
};

/* Fails with -1 and errno, and may leave `name` behind. */
MUST_CHECK int replica_make(const struct scan *scan, const struct node *node, const struct replica *replica,
                            int directory, const char *name);
