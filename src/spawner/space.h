/* A sandbox's private writable space. It is all one filesystem, so that one quota covers it. */
#pragma once
#include "plan/plan.h"
#include "spawner/root.h"

/* Returns a descriptor of the space's top, which keeps the files alive after the sandbox has ended. */
MUST_CHECK int space_create(const struct root *root, const struct plan *plan, struct error *err);

/* Makes the directory `name` in the space, and returns an unattached mount of it, or -1 with errno set. */
MUST_CHECK int space_new_area(int space, const char *name, mode_t mode);
