/* Changing permissions without following a link, and without /proc, through which libc would do it. */
#pragma once
#include <sys/types.h>

#include "base/cleanup.h"

/* Fails with ELOOP for a link, and with EINVAL for a set-id mode on anything but a directory: workspaces are
 * idmapped, so such a file could belong to root on the host. */
MUST_CHECK int mode_change(int parent, const char *name, mode_t mode);
