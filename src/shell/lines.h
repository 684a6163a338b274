/* Turns a stream of bytes into the protocol's events: one line of JSON and a blank line for each line. */
#pragma once
#include <stdint.h>

#include "base/buffer.h"

/* Escaping makes a line at most six times as long, which stays under the 4 MiB that clients accept. */
enum { LINE_MAX_BYTES = 512 * 1024 };

struct lines {
    const char *type; /* "stdout" or "stderr" */
    struct buffer unfinished;
};

/* Appends to `events` the lines that `data` completes. Running out of memory sets `events->failed`. */
void lines_add(struct lines *lines, const char *data, size_t length, uint64_t now_ms, struct buffer *events);

/* Appends the last line, if no newline ended it, and frees what `lines` holds. */
void lines_end(struct lines *lines, uint64_t now_ms, struct buffer *events);
