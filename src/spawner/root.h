/* The filesystem that a sandbox sees. These run as root in the sandbox's new mount namespace, in this order.
 */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

struct root {
    int host;  /* the host's "/", or -1 in a copy of a mould */
    int fd;    /* the new root, which is also the current directory */
    uid_t uid; /* the leased one */
    int shelf; /* see `root_park` */
    const char *shelf_path;
};

/* For a new namespace that only puts mounts together. Cuts it off from the host's, and sets all but `fd`. */
MUST_CHECK int root_begin_workshop(struct root *root, struct error *err);

/* Makes the part that is the same for every plan: /dev, /proc and /sys. Unless `mould` is -1, the process
 * first moves into a copy of that namespace. */
MUST_CHECK int root_begin(struct root *root, uid_t uid, int mould, struct error *err);

/* Makes only what sandboxes can share of that. */
MUST_CHECK int root_begin_mould(struct root *root, struct error *err);

enum shelf_place { SHELF_SPACE, SHELF_LOWER, SHELF_LAYERS, SHELF_PLACE_COUNT };
extern const char *const shelf_places[SHELF_PLACE_COUNT];

/* Only an attached mount can be copied or be a layer. This attaches one in `shelf_path`, on top of any
 * other in that place. `root_enter` removes the shelf. Returns -1 with errno set. */
MUST_CHECK int root_park(const struct root *root, enum shelf_place place, int mount);

/* Returns the listening socket of the tool bridge. */
MUST_CHECK int root_add_bridge(struct error *err);

/* For a sandbox with the host's uid 0, which may write the kernel's settings even without capabilities. */
MUST_CHECK int root_protect_proc(const struct root *root, struct error *err);

/* The kernel's command line is the administrator's. This comes last, in the root that was entered: a nested
 * sandbox can mount its own /proc only while nothing in this one is covered. */
MUST_CHECK int root_hide_command_line(struct error *err);

/* Makes the new root read-only and the only one. */
MUST_CHECK int root_enter(struct root *root, struct error *err);

/* A container's system call filter often forbids pivot_root. `root_enter` then uses chroot. */
bool root_can_pivot(void);
