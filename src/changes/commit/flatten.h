/* A renamed directory is only a mark that says where in the workspace its entries are. Committing the rename
 * removes that place, and the directory would look empty. So its entries are copied into the upper first.
 * What the session sees is the same at every moment, and a crash loses nothing. */
#pragma once
#include "changes/node.h"

/* `merged` is the overlay while it is mounted, and otherwise -1. The scan is out of date afterwards. */
MUST_CHECK int flatten_redirects(const struct scan *scan, int merged, struct error *err);
