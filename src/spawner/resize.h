/* A sandbox that is built ahead does not know how large its inputs will be. */
#pragma once
#include <sys/types.h>

#include "base/message.h"

/* Gives the writable space, which is the descriptor of `request`, its "space_bytes" and "space_files". It
 * must be the tmpfs of the sandbox whose first process is `init`. */
MUST_CHECK int resize_space(pid_t init, const struct message *request, struct error *err);
