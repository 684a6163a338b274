#include "changes/commit/replica.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/io.h"
#include "workspace/live/copy.h"

static int inherit_attributes(int workspace, const char *path, int copy)
{
    static char names[XATTR_LIST_MAX];
    static char value[XATTR_SIZE_MAX];
    auto_close int old = open_regular(workspace, path);
    ssize_t length = old < 0 ? 0 : flistxattr(old, names, sizeof names);
    for (const char *name = names; name < names + length; name += strlen(name) + 1) {
        if (strncmp(name, "user.", strlen("user.")) != 0 && strcmp(name, "system.posix_acl_access") != 0)
            continue;
        ssize_t size = fgetxattr(old, name, value, sizeof value);
        if (size >= 0 && fsetxattr(copy, name, value, (size_t)size, 0) < 0)
            return -1;
    }
    return 0;
}

/* Without root there is only one owner to be had. */
static int give(int directory, const char *name, const struct look *owner)
{
    return geteuid() == 0
               ? fchownat(directory, name, owner->uid, owner->gid, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)
               : 0;
}

static int set_status(int copy, const struct node *node, const struct look *owner)
{
    return give(copy, "", owner) < 0 ? -1 : fchmod(copy, crossing_mode(node->view.mode));
}

static int make_file(const struct scan *scan, const struct node *node, const struct replica *replica,
                     int directory, const char *name)
{
    struct location from = node_source(scan, node);
    auto_close int source = open_regular(from.root, from.path);
    auto_close int copy =
        source < 0 ? -1 : openat(directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    struct stat status;
    if (copy < 0 || fstat(source, &status) < 0)
        return -1;
    const struct buffer *content = replica->content;
    if ((content ? write_all(copy, content->data, content->length) : copy_contents(source, copy)) < 0 ||
        (replica->inherits && S_ISREG(node->base.mode) &&
         inherit_attributes(scan->layers.lower, node->path, copy) < 0) ||
        set_status(copy, node, replica->owner) < 0)
        return -1;
    /* Only a head start for the sync that follows. */
    sync_file_range(copy, 0, 0, SYNC_FILE_RANGE_WRITE);
    return futimens(copy, (struct timespec[]){status.st_atim, status.st_mtim});
}

int replica_make(const struct scan *scan, const struct node *node, const struct replica *replica,
                 int directory, const char *name)
{
    if (S_ISREG(node->view.mode))
        return make_file(scan, node, replica, directory, name);
    if (S_ISDIR(node->view.mode)) {
        auto_close int made =
            mkdirat(directory, name, 0700) < 0 ? -1 : open_within(directory, name, O_RDONLY | O_DIRECTORY);
        return made < 0 ? -1 : set_status(made, node, replica->owner);
    }
    struct location from = node_source(scan, node);
    auto_buffer struct buffer target = {0};
    if (read_target(from.root, from.path, &target) < 0 || symlinkat(target.data, directory, name) < 0)
        return -1;
    return give(directory, name, replica->owner);
}
