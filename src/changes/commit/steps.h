/* From the chosen changes to the steps of a journal, with every new file in its slot and on disk. */
#pragma once
#include "changes/commit/choice.h"
#include "changes/commit/journal.h"
#include "changes/node.h"

/* Changes nothing outside the stage. The steps point into `scan`. */
MUST_CHECK int steps_prepare(struct journal *journal, const struct scan *scan, const struct choice *choices,
                             struct error *err);
