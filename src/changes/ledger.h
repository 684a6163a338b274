/* What each path looked like at an upper's last commit. A commit leaves its files in the upper, so without
 * this the next one could not tell a session's edit from someone else's later edit to the workspace, and
 * would undo the second. */
#pragma once
#include "changes/layers.h"

struct ledger_entry {
    const char *path;
    mode_t mode; /* these three are the session's side; all zero if it had nothing there */
    uint64_t inode;
    int64_t changed;
    int64_t since; /* a change to the workspace's side from this time on is someone else's */
    bool pending;  /* the session's change has not been committed */
    bool existed;  /* the workspace had the path at `since` */
    bool sealed;   /* the session could not see the workspace's entries beneath it */
};

struct ledger {
    int64_t since; /* for paths without an entry; 0 before the first commit */
    struct buffer text;
    struct buffer entries;
};

/* An upper that was never committed has an empty one. */
MUST_CHECK int ledger_load(struct ledger *ledger, const struct layers *layers, struct error *err);
const struct ledger_entry *ledger_find(const struct ledger *ledger, const char *path);
void ledger_free(struct ledger *ledger);

/* To write one, add entries to an empty buffer in any order, and save it. */
void ledger_add(struct buffer *draft, const struct ledger_entry *entry);
MUST_CHECK int ledger_save(const struct layers *layers, struct buffer *draft, int64_t since,
                           struct error *err);
