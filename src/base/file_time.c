#include "base/file_time.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

static int64_t nanoseconds(struct timespec time)
{
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

/* A file that changes twice in a tick, and is looked at in between, gets a finer stamp. That stamp is then
 * the floor for all filesystems. */
int64_t file_time_now(void)
{
    static int scratch = -1;
    if (scratch < 0)
        scratch = memfd_create("clock", MFD_CLOEXEC);
    struct stat status;
    if (futimens(scratch, NULL) < 0 || fstat(scratch, &status) < 0 || futimens(scratch, NULL) < 0 ||
        fstat(scratch, &status) < 0)
        clock_gettime(CLOCK_REALTIME_COARSE, &status.st_ctim);
    return nanoseconds(status.st_ctim);
}

int64_t file_time_next(void)
{
    int64_t first = file_time_now();
    int64_t next;
    while ((next = file_time_now()) == first)
        nanosleep(&(struct timespec){.tv_nsec = 500000}, NULL);
    return next;
}
