/* Starts a sandbox's program, with no signal blocked, in a session of its own. */
#pragma once
#include <sys/types.h>

#include "base/message.h"

/* `request` is a "run" or "warm"; see init.h. Returns the pid. */
MUST_CHECK pid_t start_program(const struct message *request, struct error *err);
