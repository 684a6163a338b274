/* What the host and the supervisors give up. Only the spawner keeps capabilities. */
#pragma once
#include <sys/types.h>

#include "base/error.h"

/* Drops every capability for good. Capabilities belong to threads, so this fails if there is a second one.
 *
 * Without them, root can no longer write to another user's directory. `uid` and `gid` stay available to
 * setfsuid and setfsgid, so that it can deliver files there as that user. Pass -1 for neither. */
MUST_CHECK int privilege_drop(uid_t uid, gid_t gid, struct error *err);

/* Becomes that user for good, and drops every capability. */
MUST_CHECK int privilege_become(const char *user, uid_t uid, gid_t gid, struct error *err);
