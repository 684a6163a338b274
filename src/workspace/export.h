/* Copies a sandbox's file out to the host. Calls block, so the host makes them off the loop. */
#pragma once
#include <sodium.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

enum { EXPORT_SAMPLE_BYTES = 1024 };

/* Enough about a file to judge it without reading it again. */
struct export_summary {
    uint64_t size;
    unsigned char sha256[crypto_hash_sha256_BYTES];
    char head[EXPORT_SAMPLE_BYTES];
    char tail[EXPORT_SAMPLE_BYTES];
    size_t sample_length;
};

struct export_outcome {
    bool replaced;
    unsigned backup; /* the N of "PATH.~N~", or 0 */
};

/* The file appears at `path` beneath `root` whole or not at all, and no more open than a file that it
 * replaces. With `keeps_old`, that one first becomes a numbered backup. */
MUST_CHECK int export_file(int source, int root, const char *path, bool keeps_old,
                           struct export_outcome *outcome, struct error *err);

MUST_CHECK int export_summarize(int source, struct export_summary *summary, struct error *err);
