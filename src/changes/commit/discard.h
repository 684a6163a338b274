/* Drops a session's changes at chosen paths, so that it sees the workspace there again. */
#pragma once
#include "base/message.h"
#include "changes/layers.h"

/* The request holds what a scan and `settle` take, maybe a mounted overlay (see mounted.h), and each relative
 * "path", of which an empty one means all. With none, only what holds no change leaves the upper. Adds to
 * `answer` what `settle` does, the "count" of changes that are gone and the first of them as "discarded[]",
 * and as "unchanged[]" each path that held none. */
MUST_CHECK int discard_paths(const struct layers *layers, const struct message *request,
                             struct message *answer, struct error *err);
