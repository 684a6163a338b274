/* Buffered writing to a file, up to a limit. Like a buffer, it remembers a failure, so a caller may check
 * late.
 *
 * A long answer is spooled to a memory file that the host then serves, so the worker never waits for a
 * client. */
#pragma once
#include <stdint.h>

#include "base/cleanup.h"

enum { SPOOL_ANSWER_MAX_BYTES = 64 * 1024 * 1024 };

/* Set `fd`, which stays the caller's, and `limit`. Zero the rest. */
struct spool {
    int fd;
    uint64_t limit;
    uint64_t size;
    int failure; /* an errno; EFBIG above the limit */
    size_t waiting;
    char bytes[64 * 1024];
};

void spool_add(struct spool *spool, const void *data, size_t length);
void spool_add_text(struct spool *spool, const char *text);

/* Both return -1 with errno set if anything has failed so far. */
MUST_CHECK int spool_check(const struct spool *spool);
MUST_CHECK int spool_finish(struct spool *spool);
