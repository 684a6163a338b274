/* A uid that no other sandbox on this machine has. The lease is a file lock, so it holds across Airlock
 * processes and cannot outlive its holder. */
#pragma once
#include <sys/types.h>

#include "base/error.h"

/* Leases the lowest free uid from `first` to `last`. Returns a descriptor; closing it ends the lease. */
MUST_CHECK int lease_uid(uid_t first, uid_t last, uid_t *uid, struct error *err);
