/* The calls that make, move and remove names. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/path.h"
#include "workspace/live/call.h"
#include "workspace/live/copy.h"
#include "workspace/live/deadline.h"
#include "workspace/live/mode.h"
#include "workspace/live/remove.h"
#include "workspace/tree.h"

/* What the worker's umask lets through. */
enum { UNMASKED_MODE = 0755 };

static int make_directory(const struct location *location, mode_t mode)
{
    const char *name;
    auto_close int parent = make_parent_beneath(location->workspace, location->relative, &name);
    if (parent < 0)
        return -1;
    if (mkdirat(parent, name, mode & UNMASKED_MODE) == 0)
        return mode & ~UNMASKED_MODE ? mode_change(parent, name, mode) : 0;
    auto_close int existing = errno == EEXIST ? open_beneath(parent, name, O_PATH | O_DIRECTORY, 0) : -1;
    return existing < 0 ? -1 : 0;
}

int live_make_directory(struct live_call *call)
{
    if (make_directory(&call->location, (mode_t)message_number(call->request, "mode") & ALLPERMS) < 0)
        return error_errno(&call->error, "create the directory '%s'", call->location.path);
    return 0;
}

static int refuse_workspace(struct live_call *call, const struct location *location)
{
    for (struct field field = {0}; message_next(call->request, &field);)
        if (strcmp(field.name, "workspaces[]") == 0 && path_is_within(field.value, location->path))
            return error_set(&call->error, EBUSY,
                             "'%.300s' is or holds a workspace, so it cannot be moved, replaced or removed",
                             location->path);
    return 0;
}

/* Across mounts, and for a lower directory of an overlay that has no redirects. */
static int move_by_copying(int parent, const char *name, int new_parent, const char *new_name)
{
    if (faccessat(parent, ".", W_OK, 0) < 0)
        return -1;
    struct unique_name copy = unique_name();
    if (copy_tree(parent, name, new_parent, copy.text) == 0 &&
        renameat(new_parent, copy.text, new_parent, new_name) == 0)
        return remove_tree(parent, name);
    int cause = errno;
    deadline_renew();
    if (remove_tree(new_parent, copy.text) == 0)
        errno = cause;
    return -1;
}

static int move(int parent, const char *name, const struct location *destination)
{
    if (refuse_mount_point(parent, name) < 0)
        return -1;
    const char *new_name;
    auto_close int new_parent = make_parent_beneath(destination->workspace, destination->relative, &new_name);
    if (new_parent < 0 || refuse_mount_point(new_parent, new_name) < 0)
        return -1;
    if (renameat(parent, name, new_parent, new_name) == 0)
        return 0;
    return errno == EXDEV ? move_by_copying(parent, name, new_parent, new_name) : -1;
}

int live_check_move(struct live_call *call)
{
    if (location_find(&call->destination, call->root, call->request, "destination", LOCATION_WRITE,
                      &call->error) < 0)
        return -1;
    return refuse_workspace(call, &call->location) < 0 ? -1 : refuse_workspace(call, &call->destination);
}

int live_move(struct live_call *call)
{
    const char *from = call->location.path;
    const char *to = call->destination.path;
    const char *name;
    struct stat status;
    auto_close int parent = location_open_parent(&call->location, &name);
    if (parent < 0 || fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
        errno = errno == ENOTDIR ? ENOENT : errno;
        return error_errno(&call->error, "move '%s'", from);
    }
    if (strcmp(from, to) == 0)
        return 0;
    if (path_is_within(to, from))
        return error_set(&call->error, EINVAL, "cannot move '%.300s' into itself", from);
    if (move(parent, name, &call->destination) == 0)
        return 0;
    if (errno == E2BIG)
        return error_set(&call->error, E2BIG, "'%.300s' is more than %d directories deep; move it in parts",
                         from, TREE_MAX_DEPTH);
    return error_errno(&call->error, "move '%.180s' to '%.180s'", from, to);
}

int live_check_removal(struct live_call *call)
{
    return refuse_workspace(call, &call->location);
}

static int remove_file(int parent, const char *name)
{
    return refuse_mount_point(parent, name) < 0 || (unlinkat(parent, name, 0) < 0 && errno != ENOENT) ? -1
                                                                                                      : 0;
}

static int remove_with(struct live_call *call, int (*remover)(int parent, const char *name))
{
    const char *name;
    auto_close int parent = location_open_parent(&call->location, &name);
    if (parent < 0 ? errno == ENOENT || errno == ENOTDIR : remover(parent, name) == 0)
        return 0;
    return error_errno(&call->error, "remove '%s'", call->location.path);
}

int live_remove_file(struct live_call *call)
{
    return remove_with(call, remove_file);
}

int live_remove_tree(struct live_call *call)
{
    return remove_with(call, remove_tree);
}
