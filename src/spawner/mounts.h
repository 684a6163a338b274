/* The kernel's descriptor-based mount calls, in the few shapes that a sandbox needs. All fail with -1 and
 * errno, and the descriptors that they return are the caller's. */
#pragma once
#include <stdint.h>

#include "base/cleanup.h"

/* Returns an unattached tmpfs, without set-id programs. Zero means no limit. */
MUST_CHECK int mount_new_tmpfs(const char *mode, uint64_t bytes, uint64_t files);

/* Returns an unattached copy of what is mounted at and beneath `source`, with the MOUNT_ATTR_*
 * `restrictions`. */
MUST_CHECK int mount_copy(int source, uint64_t restrictions);

/* Only before it is attached. Mounts beneath it keep their ids. */
MUST_CHECK int mount_set_idmap(int mount, int user_namespace);

MUST_CHECK int mount_attach(int mount, int target);

/* These affect this mount alone, not those beneath it. */
MUST_CHECK int mount_make_read_only(int mount);
MUST_CHECK int mount_make_writable(int mount);
