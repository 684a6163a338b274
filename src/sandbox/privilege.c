#include "sandbox/privilege.h"

#include <grp.h>
#include <stdbool.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <sys/single_threaded.h>

int privilege_drop(uid_t uid, gid_t gid, struct error *err)
{
    if (!__libc_single_threaded)
        return error_set(err, EBUSY, "cannot drop capabilities: a thread has already started");
    if (geteuid() == 0 &&
        (setresgid((gid_t)-1, (gid_t)-1, gid) < 0 || setresuid((uid_t)-1, (uid_t)-1, uid) < 0))
        return error_errno(err, "keep uid %u for delivering files", uid);

    /* no_new_privs keeps root from getting them back by executing a program. */
    cap_t none = cap_init();
    bool dropped = none && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && cap_set_proc(none) == 0;
    if (!dropped)
        error_format_errno(err, "drop capabilities");
    cap_free(none);
    return dropped ? 0 : -1;
}

int privilege_become(const char *user, uid_t uid, gid_t gid, struct error *err)
{
    if (initgroups(user, gid) < 0 || setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0)
        return error_errno(err, "become the user '%s'", user);
    return privilege_drop((uid_t)-1, (gid_t)-1, err);
}
