/* Finds what a session has changed. It walks the upper, and the workspace only beneath a directory that was
 * deleted, replaced or renamed, so its cost follows the change and not the tree. */
#pragma once
#include "base/message.h"
#include "changes/node.h"

enum { SCAN_MAX_NODES = 2 * 1000 * 1000 };

/* `scan` has its layers set. The request holds "since", when the session opened, and two lists of relative
 * paths: "private", which the session must neither read nor change, and "mount", where its sandbox has one.
 */
MUST_CHECK int scan_run(struct scan *scan, const struct message *request, struct error *err);

/* Forgets the nodes and keeps the layers. */
void scan_clear(struct scan *scan);
