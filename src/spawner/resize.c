#include "spawner/resize.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/path.h"
#include "spawner/rootless.h"

/* The ceiling lets nothing but a part of the space be at /dev/shm. Until it is built, a sandbox has the
 * host's root or a base namespace's. A rootless spawner cannot look, and the kernel lets it change only what
 * it mounted. */
static bool is_space_of(pid_t init, int space)
{
    if (is_rootless)
        return true;
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/root", init);
    auto_close int root = open(path, O_PATH | O_CLOEXEC);
    auto_close int part = root < 0 ? -1 : open_beneath(root, "dev/shm", O_PATH, 0);
    struct stat of_host;
    struct stat of_root;
    struct stat of_part;
    struct stat of_space;
    return part >= 0 && stat("/", &of_host) == 0 && fstat(root, &of_root) == 0 &&
           fstat(part, &of_part) == 0 && fstat(space, &of_space) == 0 && of_root.st_dev != of_host.st_dev &&
           of_part.st_dev != of_root.st_dev && of_part.st_dev == of_space.st_dev;
}

static int set(int context, const char *option, const char *value)
{
    return value[0] ? fsconfig(context, FSCONFIG_SET_STRING, option, value, 0) : 0;
}

int resize_space(pid_t init, const struct message *request, struct error *err)
{
    if (request->fd_count != 1 || !is_space_of(init, request->fds[0]))
        return error_set(err, EPERM, "that is not the sandbox's writable space");
    auto_close int context = fspick(request->fds[0], "", FSPICK_CLOEXEC | FSPICK_EMPTY_PATH);
    if (context < 0 || set(context, "size", message_text(request, "space_bytes")) < 0 ||
        set(context, "nr_inodes", message_text(request, "space_files")) < 0 ||
        fsconfig(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0) < 0)
        return error_errno(err, "resize the writable space");
    return 0;
}
