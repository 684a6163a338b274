/* The pipe that a diff is written to. Its reader may be a pager that nobody scrolls, and a commit waits until
 * the worker has read the session's files. So the worker runs ahead of the reader, and holds the difference.
 */
#pragma once
#include <stdio.h>

#include "base/cleanup.h"

/* Takes `pipe` over. Once the reader is too far behind, a write tells the host, as progress with the phase
 * "waiting", and blocks. Closing the stream does not wait. */
FILE *output_open(int pipe);

/* Waits until the reader has everything, and closes the pipe. */
MUST_CHECK int output_finish(void);
