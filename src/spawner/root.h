/* The filesystem that a sandbox sees. These run as root in the sandbox's new mount namespace, in this order.
 */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

struct root {
    int host;  /* the host's "/" */
    int fd;    /* the new root, which is also the current directory */
    uid_t uid; /* the leased one */
};

/* Cuts a new namespace off from the host's, and sets `host`. `root_begin` does this too. */
MUST_CHECK int root_open_host(struct root *root, struct error *err);

/* Makes the part that is the same for every plan: /dev and /proc. */
MUST_CHECK int root_begin(struct root *root, uid_t uid, struct error *err);

/* Only an attached mount can be copied or be a layer. This attaches one at the host's /proc, which is free
 * for that: no plan may bind from it, and it goes away with the old root. Returns -1 with errno set. */
#define ROOT_PARKING "/proc"
MUST_CHECK int root_park(const struct root *root, int mount);

/* Returns the listening socket of the tool bridge. */
MUST_CHECK int root_add_bridge(struct error *err);

/* Makes the new root read-only and the only one. */
MUST_CHECK int root_enter(struct root *root, uid_t uid, struct error *err);

/* A container's system call filter often forbids pivot_root. `root_enter` then uses chroot. */
bool root_can_pivot(void);
