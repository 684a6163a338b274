/* The directory in which a commit is prepared. It lies in the workspace, so that a rename reaches every path.
 */
#pragma once
#include "changes/commit/choice.h"
#include "changes/commit/journal.h"
#include "changes/node.h"

/* Copies the chosen changes into the stage `name`, applies them, and removes it. `choices` has one for each
 * node. Unless the ending is ENDING_APPLIED, `err` is set. */
MUST_CHECK enum ending stage_commit(const struct scan *scan, const struct choice *choices, const char *name,
                                    struct error *err);

/* Finishes the commit whose stage is `name` if it had a journal, and otherwise discards it. */
MUST_CHECK enum ending stage_recover(int workspace, const char *name, struct error *err);
