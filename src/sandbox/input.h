/* A program's standard input. It is always a pipe: the caller's own descriptor could be a socket, a directory
 * or a terminal, and any of those would reach out of the sandbox. */
#pragma once
#include <stdbool.h>

#include "base/error.h"

/* Returns the reading end, for the caller to own. With `forward`, it carries the host's standard input. */
MUST_CHECK int input_open(bool forward, struct error *err);
