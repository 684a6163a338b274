/* How a commit gets its files onto the disk. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

/* Syncing the filesystem also waits for everyone else's writes. That pays only for many files. */
static inline bool durable_one_by_one(size_t file_count)
{
    return file_count <= 256;
}
