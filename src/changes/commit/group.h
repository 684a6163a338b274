/* The group of a file that the worker has made. */
#pragma once
#include "changes/node.h"

/* Gives `name` the group of `model`. Without root that works only for a group of the user's, and otherwise
 * the file keeps the one that it has, as after any editor. Fails with -1 and errno. */
MUST_CHECK int group_copy(struct location model, int directory, const char *name);
