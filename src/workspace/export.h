/* Copies a sandbox's file out to the host. Calls block, so the host makes them off the loop. */
#pragma once
#include <sodium.h>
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

/* The file appears at `path` beneath `root` whole or not at all, and no more open than a file that it
 * replaces. */
MUST_CHECK int export_file(int source, int root, const char *path, struct error *err);

MUST_CHECK int export_summarize(int source, struct export_summary *summary, struct error *err);
