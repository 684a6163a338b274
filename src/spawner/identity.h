/* The step from root to nobody in particular, for a freshly forked child of the spawner. */
#pragma once
#include <sys/types.h>

#include "base/error.h"

/* Becomes `uid` with the gid of the same number, no other groups, no capabilities and no way to regain any,
 * and checks that the kernel agrees. The process then dies with the spawner, whose pidfd is `spawner`. */
MUST_CHECK int identity_assume(uid_t uid, int spawner, struct error *err);
