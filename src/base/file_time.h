/* Times as the kernel stamps them on files, in nanoseconds since 1970. The real-time clock runs up to a tick
 * ahead of these, so it cannot say whether a file changed before or after some moment. */
#pragma once
#include <stdint.h>

/* No later change gets an earlier stamp. From Linux 6.13 every earlier change has an earlier one; before
 * that, changes in the current tick have the same. */
int64_t file_time_now(void);

/* The same, but waits for the next tick if it has to, so that every earlier change has an earlier stamp. */
int64_t file_time_next(void);
