/* The directories in a directory, by age. Calls block. */
#pragma once
#include <stddef.h>

#include "base/buffer.h"
#include "base/cleanup.h"

struct aged {
    double modified_s;
    size_t name; /* an offset into `names` */
};

struct ages {
    struct buffer entries; /* of struct aged, oldest first */
    struct buffer names;
};

/* Fails with -1 and errno. Either way the caller frees both buffers. */
MUST_CHECK int ages_list(int directory, struct ages *ages);
