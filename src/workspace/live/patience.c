#include "workspace/live/patience.h"

#include <time.h>

static time_t deadline;

static time_t now(void)
{
    struct timespec time = {0};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return time.tv_sec;
}

void patience_renew(void)
{
    deadline = now() + PATIENCE_SECONDS;
}

int patience_check(void)
{
    if (!deadline || now() < deadline)
        return 0;
    errno = ETIMEDOUT;
    return -1;
}

int patient_next_entry(DIR *directory, const struct dirent **entry)
{
    return patience_check() < 0 ? -1 : directory_next(directory, entry);
}
