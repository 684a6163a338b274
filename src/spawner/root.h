/* The filesystem that a sandbox sees. These run as root in the sandbox's new mount namespace, in this order.
 */
#pragma once
#include <sys/types.h>

#include "base/error.h"

struct root {
    int host; /* the host's "/" */
    int fd;   /* the new root, which is also the current directory */
    uid_t uid;
};

/* Makes the part that is the same for every plan: /dev and /proc. */
MUST_CHECK int root_begin(struct root *root, uid_t uid, struct error *err);

/* Returns the listening socket of the tool bridge. */
MUST_CHECK int root_add_bridge(struct error *err);

/* Makes the new root read-only and the only one. */
MUST_CHECK int root_enter(struct root *root, struct error *err);
