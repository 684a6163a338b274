#include "shell/mark.h"

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "base/directory.h"

static rlim_t latest = INT64_MAX;

int mark_next_run(pid_t shell)
{
    struct rlimit own;
    if (getrlimit(RLIMIT_LOCKS, &own) < 0)
        return -1;
    latest = MIN(latest, own.rlim_max);
    if (latest == 0) {
        errno = ERANGE;
        return -1;
    }
    latest--;
    return prlimit(shell, RLIMIT_LOCKS, &(struct rlimit){latest, latest}, NULL);
}

uint64_t mark_of(pid_t pid)
{
    struct rlimit own;
    struct rlimit mark;
    bool is_known = getrlimit(RLIMIT_LOCKS, &own) == 0 && prlimit(pid, RLIMIT_LOCKS, NULL, &mark) == 0;
    return is_known && mark.rlim_max < own.rlim_max ? mark.rlim_max : 0;
}

bool mark_is_latest(pid_t pid)
{
    struct rlimit mark;
    return prlimit(pid, RLIMIT_LOCKS, NULL, &mark) == 0 && mark.rlim_max <= latest;
}

size_t mark_kill_run(void)
{
    auto_directory DIR *processes = opendir("/proc");
    if (!processes)
        return 1;
    size_t count = 0;
    int found;
    for (const struct dirent *entry; (found = directory_next(processes, &entry)) > 0;) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 1 && mark_is_latest(pid)) {
            kill(pid, SIGKILL);
            count++;
        }
    }
    return found < 0 ? count + 1 : count;
}
