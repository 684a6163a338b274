/* The requests that take back a session's last commit. The host decides from their answers whether to.
 *
 *   undo_open   answers with "committed_ms" if there is a commit to undo
 *   undo_list   from; a batch of its paths, which of them have changed since, and the "next" index if there
 *               are more. "extra[]" are paths that someone has put into a directory that the commit made,
 *               whose index is in "extra_in[]". "overwrote[]" says where the commit replaced someone's edit
 *   undo_read   index; the "committed" and "current" bytes of a git index, if both can be had
 *   undo_newer  paths; answers with "found" if a file at or beneath one was written after the commit
 *   undo        stage, taken (a "1" at each index to take back), maybe a mounted overlay
 */
#pragma once
#include "base/message.h"
#include "changes/commit/journal.h"

MUST_CHECK int undo_open(const struct layers *layers, struct message *answer, struct error *err);
MUST_CHECK int undo_list(struct message *request, struct message *answer, struct error *err);
MUST_CHECK int undo_read(struct message *request, struct message *answer, struct error *err);
MUST_CHECK int undo_newer(struct message *request, struct message *answer, struct error *err);

/* Unless the ending is ENDING_APPLIED, `err` is set. */
MUST_CHECK enum ending undo_apply(const struct message *request, struct error *err);
