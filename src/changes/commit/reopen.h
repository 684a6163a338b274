/* A commit takes its files out of the upper, so an undo has to put them back: the session's view then stays
 * as it is, and what was committed is pending again. */
#pragma once
#include "changes/commit/backup.h"

/* Before the undo moves anything. `taken` has a "1" for each of the backup's entries that is taken back.
 * `merged` is the overlay while it is mounted, and otherwise -1. It does no harm if the undo then fails. */
MUST_CHECK int reopen_before_undo(const struct layers *layers, int merged, const struct backup *backup,
                                  const char *taken, struct error *err);

/* Records that the undo's own changes to the workspace are no conflict, while an edit that the commit had
 * displaced is one again. It can be repeated. */
MUST_CHECK int reopen_after_undo(const struct layers *layers, const struct backup *backup, bool is_applied,
                                 struct error *err);
