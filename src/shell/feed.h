/* Bytes on their way into a non-blocking pipe. */
#pragma once
#include "base/buffer.h"
#include "shell/watch.h"

struct feed {
    struct watch pipe;
    struct buffer bytes;
    size_t sent;
};

/* Writes what fits, and watches the pipe for as long as more is left. If the reader is gone or `bytes` ran
 * out of memory, closes the feed. Returns true when nothing is left. */
bool feed_flush(struct feed *feed);
void feed_close(struct feed *feed);
