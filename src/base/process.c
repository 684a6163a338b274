#include "base/process.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/param.h>
#include <sys/syscall.h>

#include "base/io.h"

void process_start_on_other_core(pid_t child)
{
    cpu_set_t allowed;
    int own = sched_getcpu();
    if (own < 0 || sched_getaffinity(0, sizeof allowed, &allowed) < 0)
        return;
    cpu_set_t others = allowed;
    CPU_CLR(own, &others);
    if (sched_setaffinity(child, sizeof others, &others) == 0)
        sched_setaffinity(child, sizeof allowed, &allowed);
}

bool process_has_only_ids(uid_t uid, gid_t gid)
{
    uid_t uids[3];
    gid_t gids[3];
    if (getresuid(&uids[0], &uids[1], &uids[2]) < 0 || getresgid(&gids[0], &gids[1], &gids[2]) < 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(uids); i++)
        if (uids[i] != uid || gids[i] != gid)
            return false;
    return true;
}

int process_lower_limit(int resource, rlim_t soft, rlim_t hard)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) < 0)
        return -1;
    limit.rlim_max = MIN(hard, limit.rlim_max);
    limit.rlim_cur = MIN(soft, limit.rlim_max);
    return setrlimit(resource, &limit);
}

int process_raise_oom_score(const char *setting, struct error *err)
{
    auto_close int fd = open(setting, O_WRONLY | O_CLOEXEC);
    return fd < 0 || write_all(fd, "1000", 4) < 0 ? error_errno(err, "raise the OOM score") : 0;
}

/* Each first moves above all the targets, so that placing one cannot overwrite another. */
int process_place_descriptors(int *fds, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        int moved = fcntl(fds[i], F_DUPFD_CLOEXEC, (int)count);
        if (moved < 0)
            return -1;
        fds[i] = moved;
    }
    for (size_t i = 0; i < count; i++) {
        if (dup2(fds[i], (int)i) < 0)
            return -1;
        fds[i] = (int)i;
    }
    return 0;
}

int process_load_program(const void *filter, size_t length, struct error *err)
{
    struct sock_fprog program = {
        .len = (unsigned short)(length / sizeof(struct sock_filter)),
        .filter = (struct sock_filter *)filter,
    };
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) < 0)
        return error_errno(err, "load the system call filter");
    return 0;
}

int process_load_filter(const struct message *message, const char *name, struct error *err)
{
    struct field filter;
    if (!message_find(message, name, &filter) || filter.length > BPF_MAXINSNS * sizeof(struct sock_filter))
        return error_set(err, EINVAL, "the system call filter is missing or too long");
    return process_load_program(filter.value, filter.length, err);
}
