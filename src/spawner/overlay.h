/* Copy-on-write views of a workspace. */
#pragma once
#include "spawner/root.h"

/* Merges two unattached mounts from `shares_prepare`. Returns an unattached mount, or -1 with errno set. */
MUST_CHECK int overlay_new(const struct root *root, int lower, int layers);
