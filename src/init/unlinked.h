/* Files that are deleted but still open take up disk and appear in no directory. Only a process inside the
 * sandbox, with its uid, can see them. A process that makes itself non-dumpable hides its own. */
#pragma once
#include <stdint.h>

/* Bytes of such files on the filesystem of `directory`. An empty one counts as a block. */
uint64_t unlinked_bytes(const char *directory);
