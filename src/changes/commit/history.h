/* The commits that can be undone: the directory "undo" beside the upper, which exists only while there is
 * one. It holds a backup for each, numbered from the oldest, and OVERWROTE_NAME if any of them does.
 *
 * The backup of a commit or an undo that is under way has a name of its own, and gets or loses its number
 * while the stage still exists. So after a crash the history agrees with the workspace. */
#pragma once
#include "changes/commit/backup.h"

struct history_request {
    uint64_t reserve;      /* bytes to leave free on the upper's disk */
    struct error omission; /* set if the commit goes ahead without a backup, to say why */
};

/* Makes the backup for a commit whose files are staged. If it cannot, the commit may still go ahead, unless
 * someone else's edit would then be lost. The earlier backups go in that case, since they are not the last.
 */
MUST_CHECK int history_begin_commit(const struct layers *layers, const struct journal *journal,
                                    struct history_request *request, struct error *err);

/* Returns 1, or 0 if there is nothing to undo. The caller closes `backup`, also after a failure. */
MUST_CHECK int history_open_last(const struct layers *layers, struct backup *backup, struct error *err);
MUST_CHECK int history_begin_undo(const struct layers *layers, struct error *err);

/* Ends what was begun, if anything was. It can be repeated. */
MUST_CHECK int history_finish(const struct layers *layers, bool is_applied, struct error *err);
