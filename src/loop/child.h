/* Starts another of Airlock's own processes. */
#pragma once
#include <sys/types.h>

#include "base/error.h"

/* The child has an empty environment, the other end of `socket` as standard input, and a session of its own,
 * so that Ctrl-C reaches only the host. It shares only standard error. Returns the pid, which the caller must
 * wait for. */
MUST_CHECK pid_t child_start(const char *executable, const char *name, int *socket, struct error *err);

/* Starts the installation's program `name` now, for the next `child_start` of that name to return. If that
 * fails, `child_start` tries again and has someone to tell. */
void child_start_ahead(const char *name);
