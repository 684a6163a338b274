/* A sorted walk, written as a JSON array of FileInfo. It enters no link, and passes over a directory that the
 * session may not read or that vanishes. */
#pragma once
#include "workspace/live/passwd.h"
#include "workspace/live/spool.h"

struct listing {
    const char *prefix;  /* goes in front of every path */
    const char *pattern; /* if set: only non-directories whose names match, in the order of their paths */
    uint64_t depth;
    struct passwd *users;
    struct passwd *groups;
    struct spool *out;
};

/* Fails with -1 and errno: E2BIG if the tree is too deep, EFBIG if there is too much to sort or to write. */
MUST_CHECK int listing_write(const struct listing *listing, int directory);
