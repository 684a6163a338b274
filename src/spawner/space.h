/* Everywhere that a sandbox can write. It is all one filesystem, so that one quota covers it. */
#pragma once
#include "plan/plan.h"
#include "spawner/root.h"

/* Mounts the writable directories into `root`. Returns a descriptor of the directory that holds them all,
 * which keeps the files alive after the sandbox has ended. */
MUST_CHECK int space_mount(const struct root *root, const struct plan *plan, struct error *err);
