/* What a path holds, in few enough bytes to keep. Times and inodes play no part, so a file that was only
 * touched, or put back by an undo, still matches. It guards against accidents, not against forgery. */
#pragma once
#include "changes/node.h"

/* All zero if there is nothing. A directory has only its mode. */
struct fingerprint {
    int64_t mode;
    int64_t size;
    int64_t checksum;
};

/* Also fills in `look`, from before the file was read. Fails with -1 and errno. */
MUST_CHECK int fingerprint_take(struct location where, struct look *look, struct fingerprint *print);
bool fingerprint_equals(struct fingerprint one, struct fingerprint other);
