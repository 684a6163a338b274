#include "workspace/live/deadline.h"

#include <time.h>

static time_t deadline;

static time_t now(void)
{
    struct timespec time = {0};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return time.tv_sec;
}

void deadline_renew(void)
{
    deadline = now() + MAX_CALL_SECONDS;
}

int deadline_check(void)
{
    if (!deadline || now() < deadline)
        return 0;
    errno = ETIMEDOUT;
    return -1;
}

int deadline_next_entry(DIR *directory, const struct dirent **entry)
{
    return deadline_check() < 0 ? -1 : directory_next(directory, entry);
}
