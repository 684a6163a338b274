/* What a commit does to the upper: it records where both sides now stand, and may remove what it has
 * committed. */
#pragma once
#include "changes/commit/choice.h"
#include "changes/node.h"

/* Before a commit. A directory that is new to the workspace is made opaque, so that the overlay and the next
 * scan agree that the workspace's copy does not show through it. */
MUST_CHECK int settle_new_directories(const struct scan *scan, const struct choice *choices,
                                      struct error *err);

struct settlement {
    const struct choice *choices;
    bool is_applied; /* otherwise it was tried and taken back */
    bool is_behind;  /* the session may still see files that the workspace has lost */
    bool resets;     /* nothing may be using the overlay, and its caches must be dropped afterwards */
};

MUST_CHECK int settle(const struct scan *scan, const struct settlement *settlement, struct error *err);
