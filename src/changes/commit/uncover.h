/* Removes from an upper what no longer has to be there, so that the session sees the workspace at those
 * paths again. A mounted overlay keeps for good what it has found out about a name that is in use, and would
 * send later writes to a file that is gone. So whatever is in use stays. */
#pragma once
#include "changes/node.h"

/* One for each node of a scan. */
struct cover {
    /* Set by the caller. */
    bool is_pending;   /* the workspace lacks the session's change */
    bool is_discarded; /* it is to leave, change or not */
    bool has_base;     /* the workspace has this path by now */
    bool has_base_directory;
    bool keeps_links; /* an overlay would part this file from its other names at the next write */
    /* Set by `uncover_plan`, and corrected by `uncover_run`. */
    bool is_in_use;
    bool stays;
    bool shows_base; /* a directory that stays, through which the workspace's entries will show */
};

struct uncovering {
    const struct scan *scan;
    struct cover *covers;
    int merged;          /* the overlay while it is mounted, and otherwise -1 */
    const char *watched; /* see shell/watched.h */
};

/* Changes nothing. From here to the end of `uncover_run` the session's processes must be stopped. */
MUST_CHECK int uncover_plan(const struct uncovering *uncovering, struct error *err);

/* A crash at any point loses nothing that is pending. After a failure, `covers` still says what stays. */
MUST_CHECK int uncover_run(const struct uncovering *uncovering, struct error *err);
