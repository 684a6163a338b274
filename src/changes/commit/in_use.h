/* Which of an upper's paths the session's processes are using: as an open or mapped file, as a working
 * directory, or through an inotify watch. */
#pragma once
#include "changes/commit/uncover.h"

/* Sets `is_in_use`, also for each directory above such a path. The overlay must be mounted. */
MUST_CHECK int in_use_find(const struct uncovering *uncovering, struct error *err);
