/* What a commit or a discard does to the upper: it removes what the workspace now has, and records where both
 * sides stand. */
#pragma once
#include "base/message.h"
#include "changes/commit/choice.h"
#include "changes/node.h"

/* Before a commit. A directory that is new to the workspace is made opaque, so that the overlay and the next
 * scan agree that the workspace's copy does not show through it. */
MUST_CHECK int settle_new_directories(const struct scan *scan, const struct choice *choices,
                                      struct error *err);

struct settlement {
    const struct choice *choices; /* of a commit, or NULL */
    bool is_applied;              /* otherwise that commit was tried and taken back */
    const bool *discards;         /* for each node, or NULL */
    int merged;                   /* the overlay while it is mounted, and otherwise -1 */
    /* May hold "watched" (see shell/watched.h). With "reset", files
     * with several names leave the upper too. Each "seen" is a path at and beneath which the session from now
     * on builds on the workspace's files, unless it is in use. */
    const struct message *request;
};

/* Adds to `answer` the file time "settled", each path that was "seen[]", and as "held[]" the first paths that
 * hold no change and still hide the workspace. With "behind", someone has changed one of those already. Fails
 * with EBUSY, before it changes anything, if a change cannot be discarded. */
MUST_CHECK int settle(const struct scan *scan, const struct settlement *settlement, struct message *answer,
                      struct error *err);
