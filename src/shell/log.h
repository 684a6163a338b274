/* A background run's output, in a file in memory that the host reads while it grows. After a header, the
 * first three quarters of the capacity hold the start of the output, and the last quarter is a ring that
 * holds its end. lua/host/session/run_log.lua is the reader. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "base/cleanup.h"

struct log_header {
    uint64_t capacity; /* a multiple of 4 */
    uint64_t begun;    /* how many bytes of output there are once the write in progress is done */
    uint64_t done;
};

struct log {
    int file; /* or -1, and then output is dropped */
    struct log_header header;
};

/* Fails with -1 and errno. The caller closes `file`. */
MUST_CHECK int log_open(struct log *log);

/* Closes the file if it cannot be written. */
void log_append(struct log *log, const char *data, size_t length);
