/* Which version of each of the workspace's files a session's work is built on. That is the one from when the
 * session opened, until a commit, a discard or the file itself proves a later one. Anything newer in the
 * workspace conflicts with a change of the session's. */
#pragma once
#include "changes/inventory.h"
#include "changes/node.h"

struct baseline {
    const struct scan *scan;
    struct ledger ledger;
    struct inventory inventory;
    int64_t last_commit; /* 0 before the first */
};

/* What is known of the workspace's directory at some path, or else of the nearest one above it. */
struct history {
    int64_t changed;
    int64_t seen;         /* when the session was last known to see all of it */
    bool is_altered;      /* someone else has changed it since the session opened */
    bool is_just_altered; /* and since the last commit that came by */
    bool may_be_swapped;  /* by the times, it or one above it may have been moved here */
    bool is_swapped;      /* and the inventory does not show otherwise */
    bool is_inventoried;  /* every name that was at this very path is in the inventory */
};

/* Sets the scan's `since`. `opened` is when the session opened. */
MUST_CHECK int baseline_open(struct baseline *baseline, struct scan *scan, int64_t opened, struct error *err);
void baseline_close(struct baseline *baseline);

/* For a node that has both sides looked at: sets `since`, `existed` and `is_altered`, and returns the history
 * for its entries. `entry` is its ledger entry, if any. */
struct history baseline_recall(const struct baseline *baseline, const struct history *above,
                               const struct ledger_entry *entry, struct node *node);

/* For a change: corrects `since` and `existed` by what its two sides show. */
void baseline_examine(const struct baseline *baseline, const struct history *above,
                      const struct ledger_entry *entry, struct node *node);
