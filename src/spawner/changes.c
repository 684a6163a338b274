#include "spawner/changes.h"

#include <fcntl.h>
#include <sched.h>

#include "spawner/identity.h"
#include "spawner/shares.h"

/* See changes/worker.h. */
enum { WORKSPACE_FD = 3, TOP_FD = 4, FIRST_FREE_FD };

static int keep_capabilities(bool writes, int spawner, struct error *err)
{
    /* To see overlayfs's marks, to confine itself, and to read whatever the session has made. */
    cap_value_t kept[7] = {CAP_SYS_ADMIN, CAP_SYS_CHROOT, CAP_DAC_OVERRIDE};
    int count = 3;
    /* For the scan, so that a diff finds the same conflicts as a commit. Containers often lack it, and it
     * only spares some false ones. */
    if (cap_get_bound(CAP_DAC_READ_SEARCH) == 1)
        kept[count++] = CAP_DAC_READ_SEARCH;
    /* To give files away. */
    if (writes) {
        kept[count++] = CAP_CHOWN;
        kept[count++] = CAP_FOWNER;
        kept[count++] = CAP_FSETID;
    }
    return identity_keep_only(kept, count, spawner, err);
}

/* Leaves `top` at -1 if the request has no upper. */
static int open_top(const struct ceiling *ceiling, const struct message *request, int *top, struct error *err)
{
    const char *name = message_text(request, "upper");
    if (request->fd_count == 2)
        return shares_is_memory_upper(*top = request->fds[1])
                   ? 0
                   : error_set(err, EPERM, "that is not the upper of a session");
    return name[0] && (*top = shares_open_upper(ceiling, name, false)) < 0
               ? error_errno(err, "open the upper")
               : 0;
}

static int out_of_the_way(int fd)
{
    return fcntl(fd, F_DUPFD_CLOEXEC, FIRST_FREE_FD);
}

static int become_worker(const struct ceiling *ceiling, struct changes_programs programs, int spawner,
                         const struct message *request, struct error *err)
{
    struct field unused;
    bool writes = message_find(request, "writes", &unused);
    char *arguments[] = {writes ? "airlock-commit" : "airlock-diff", NULL};
    int top = -1;
    int workspace = shares_mount(ceiling, message_text(request, "workspace"), writes, err);
    if (workspace < 0 || open_top(ceiling, request, &top, err) < 0)
        return -1;
    if (unshare(CLONE_NEWNET) < 0)
        return error_errno(err, "take the network from %s", arguments[0]);
    if (keep_capabilities(writes, spawner, err) < 0)
        return -1;
    int program = out_of_the_way(writes ? programs.commit : programs.diff);
    int moved_top = top < 0 ? 0 : out_of_the_way(top);
    int moved_workspace = out_of_the_way(workspace);
    /* Every other descriptor closes on exec. */
    if (program >= 0 && moved_top >= 0 && moved_workspace >= 0 && dup2(moved_workspace, WORKSPACE_FD) >= 0 &&
        (top < 0 || dup2(moved_top, TOP_FD) >= 0))
        fexecve(program, arguments, (char *[]){NULL});
    return error_errno(err, "start %s", arguments[0]);
}

void changes_start(const struct ceiling *ceiling, struct changes_programs programs, int spawner,
                   const struct message *request)
{
    /* If there is no child, the host sees its channel close. */
    if (fork() != 0)
        return;
    struct error err;
    if (dup2(request->fds[0], STDIN_FILENO) >= 0 &&
        become_worker(ceiling, programs, spawner, request, &err) < 0)
        message_send(STDIN_FILENO, message_from_error(&err));
    _exit(EXIT_FAILURE);
}
