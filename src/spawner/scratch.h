/* Writable space on disk: one directory per uid. Like the leases it is machine-wide (see rootless.h), so the
 * next holder of a uid finds what a crash left behind. The spawner only makes and removes the empty
 * directory. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

MUST_CHECK int scratch_create(uid_t uid, struct error *err);

/* Returns a descriptor of the directory, or -1 with errno set. */
MUST_CHECK int scratch_open(uid_t uid);
/* The directory that holds one for each uid. */
MUST_CHECK int scratch_open_all(void);

/* Removes the directory if it is empty. Returns whether it is gone. */
bool scratch_remove(uid_t uid);
