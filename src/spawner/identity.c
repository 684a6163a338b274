#include "spawner/identity.h"

#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/capability.h>
#include <sys/prctl.h>

#include "base/process.h"
#include "spawner/rootless.h"

static bool has_only_ids(struct ids wanted)
{
    /* A user may not give up groups, since some of them deny access. */
    return process_has_only_ids(wanted.uid, wanted.gid) && (is_rootless || getgroups(0, NULL) == 0);
}

/* libcap reports this mode only when every capability set is empty and the secure bits are locked. */
static bool has_no_privilege(void)
{
    return cap_get_mode() == CAP_MODE_NOPRIV && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1;
}

/* Changing credentials clears the parent-death signal, and the spawner may have died while it was unset. */
static int die_with(int spawner, struct error *err)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
        poll(&(struct pollfd){.fd = spawner, .events = POLLIN}, 1, 0) != 0)
        return error_set(err, ESRCH, "the spawner is gone");
    return 0;
}

int identity_assume(struct ids ids, int spawner, struct error *err)
{
    if (!is_rootless && (cap_setgroups(ids.gid, 0, NULL) < 0 || cap_setuid(ids.uid) < 0))
        return error_errno(err, "become uid %u", ids.uid);
    if (cap_set_mode(CAP_MODE_NOPRIV) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_errno(err, "drop capabilities");
    if (!has_only_ids(ids) || !has_no_privilege())
        return error_set(err, EPERM, "privileges remain after they were dropped");

    /* The program shares this uid, and must not read this process's memory or descriptors. */
    return prctl(PR_SET_DUMPABLE, 0) < 0 ? error_errno(err, "hide from the sandbox") : die_with(spawner, err);
}

int identity_keep_only(const cap_value_t *kept, int count, int spawner, struct error *err)
{
    /* With no_new_privs, exec gives root no more than it already has. */
    cap_t wanted = cap_init();
    bool reduced =
        wanted && cap_set_flag(wanted, CAP_PERMITTED, count, kept, CAP_SET) == 0 &&
        cap_set_flag(wanted, CAP_EFFECTIVE, count, kept, CAP_SET) == 0 &&
        cap_set_flag(wanted, CAP_INHERITABLE, count, kept, is_rootless ? CAP_SET : CAP_CLEAR) == 0 &&
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && cap_set_proc(wanted) == 0;
    /* Any other uid keeps only its ambient ones. */
    for (int i = 0; i < count && reduced && is_rootless; i++)
        reduced = cap_set_ambient(kept[i], CAP_SET) == 0;
    if (!reduced)
        error_format_errno(err, "drop capabilities");
    cap_free(wanted);
    return reduced ? die_with(spawner, err) : -1;
}
