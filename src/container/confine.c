#include "container/confine.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/io.h"

int confine_entrypoint(struct error *err)
{
    if (setgroups(0, NULL) < 0 || setresgid(EXECUTOR_GID, EXECUTOR_GID, EXECUTOR_GID) < 0 ||
        setresuid(0, EXECUTOR_UID, 0) < 0)
        return error_errno(err, "act as uid %d", EXECUTOR_UID);
    cap_t none = cap_init();
    bool dropped = none && cap_set_proc(none) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
                   prctl(PR_SET_DUMPABLE, 0) == 0;
    if (!dropped)
        error_format_errno(err, "drop capabilities");
    cap_free(none);
    return dropped ? 0 : -1;
}

static bool has_no_privilege(void)
{
    uid_t uids[3];
    gid_t gids[3];
    if (getresuid(&uids[0], &uids[1], &uids[2]) < 0 || getresgid(&gids[0], &gids[1], &gids[2]) < 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(uids); i++)
        if (uids[i] != EXECUTOR_UID || gids[i] != EXECUTOR_GID)
            return false;
    cap_t none = cap_init();
    cap_t held = cap_get_proc();
    bool is_empty = none && held && cap_compare(none, held) == 0;
    cap_free(none);
    cap_free(held);
    return is_empty && getgroups(0, NULL) == 0 && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1;
}

/* When the container runs out of memory, the entrypoint must be left to say so. */
static int volunteer_for_oom(struct error *err)
{
    auto_close int fd =
        prctl(PR_SET_DUMPABLE, 1) < 0 ? -1 : open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    return fd < 0 || write_all(fd, "1000", 4) < 0 ? error_errno(err, "raise the OOM score") : 0;
}

int confine_program(const struct message *run, struct error *err)
{
    if (setresuid(EXECUTOR_UID, EXECUTOR_UID, EXECUTOR_UID) < 0)
        return error_errno(err, "become uid %d", EXECUTOR_UID);
    if (!has_no_privilege())
        return error_set(err, EPERM, "privileges remain after they were dropped");
    if (volunteer_for_oom(err) < 0)
        return -1;

    struct field filter;
    if (!message_find(run, "filter", &filter))
        return error_set(err, EINVAL, "the supervisor sent no system call filter");
    struct sock_fprog program = {
        .len = (unsigned short)(filter.length / sizeof(struct sock_filter)),
        .filter = (struct sock_filter *)filter.value,
    };
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program) < 0)
        return error_errno(err, "load the system call filter");
    return 0;
}
