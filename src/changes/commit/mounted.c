#include "changes/commit/mounted.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/vfs.h>

#include "base/path.h"

/* The top of an overlay shows its upper's change time, which nobody can set. */
static bool is_overlay_of(int overlay, const struct layers *layers)
{
    struct look merged;
    struct look upper;
    return look_at(overlay, "", &merged) == 0 && look_at(layers->upper, "", &upper) == 0 && merged.is_mount &&
           merged.changed == upper.changed && merged.uid == upper.uid;
}

int mounted_open(const struct message *request, const struct layers *layers, struct error *err)
{
    const char *target = message_text(request, "target");
    if (request->fd_count != 1 || !path_is_normal(target))
        return error_set(err, EINVAL, "the request names no overlay");
    auto_close int overlay = open_beneath(request->fds[0], target + 1, O_RDONLY | O_DIRECTORY, 0);
    struct statfs filesystem;
    if (overlay < 0 || fstatfs(overlay, &filesystem) < 0)
        return error_errno(err, "find '%s' in the session", target);
    if (filesystem.f_type != OVERLAYFS_SUPER_MAGIC || (layers && !is_overlay_of(overlay, layers)))
        return error_set(err, EBUSY, "the session's overlay is no longer at '%s'", target);
    return take_fd(&overlay);
}

int mounted_refresh(int overlay, struct error *err)
{
    auto_close int context = fspick(overlay, "", FSPICK_EMPTY_PATH | FSPICK_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0) < 0)
        return error_errno(err, "remount an overlay");
    return 0;
}
