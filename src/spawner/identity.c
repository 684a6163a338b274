#include "spawner/identity.h"

#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/capability.h>
#include <sys/prctl.h>

static bool has_only_ids(uid_t uid)
{
    uid_t ids[6];
    if (getresuid(&ids[0], &ids[1], &ids[2]) < 0 || getresgid(&ids[3], &ids[4], &ids[5]) < 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        if (ids[i] != uid)
            return false;
    return uid != 0 && getgroups(0, NULL) == 0;
}

/* libcap reports this mode only when every capability set is empty and the secure bits are locked. */
static bool has_no_privilege(void)
{
    return cap_get_mode() == CAP_MODE_NOPRIV && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1;
}

int identity_assume(uid_t uid, int spawner, struct error *err)
{
    if (cap_setgroups(uid, 0, NULL) < 0 || cap_setuid(uid) < 0)
        return error_errno(err, "become uid %u", uid);
    if (cap_set_mode(CAP_MODE_NOPRIV) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_errno(err, "drop capabilities");
    if (!has_only_ids(uid) || !has_no_privilege())
        return error_set(err, EPERM, "privileges remain after they were dropped");

    /* The program shares this uid, and must not read this process's memory or descriptors. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_errno(err, "hide from the sandbox");
    /* Changing uid clears the parent-death signal, and the spawner may have died while it was unset. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
        poll(&(struct pollfd){.fd = spawner, .events = POLLIN}, 1, 0) != 0)
        return error_set(err, ESRCH, "the spawner is gone");
    return 0;
}
