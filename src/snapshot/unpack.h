/* Restores a snapshot, which may be damaged or hostile. It makes only new files, directories and perhaps
 * links, all beneath its target, and follows no link. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* Zero means no limit. */
struct unpack_rules {
    uint64_t max_bytes;
    uint64_t max_files; /* directories included */
    bool allows_links;
};

/* What was restored before a failure stays. */
MUST_CHECK int unpack(int snapshot, const char *key, int target, struct unpack_rules rules,
                      struct error *err);
