/* Hard links among the nodes of a scan. */
#pragma once
#include "changes/node.h"

/* Sets each node's `group`. A name that the session has linked to an equal file becomes a change. */
MUST_CHECK int links_find(struct scan *scan, struct error *err);
