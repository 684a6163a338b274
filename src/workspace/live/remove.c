#include "workspace/live/remove.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/directory.h"
#include "base/path.h"
#include "workspace/live/deadline.h"
#include "workspace/live/location.h"
#include "workspace/live/mode.h"
#include "workspace/tree.h"

struct removal {
    int top;
    bool hoisted;
};

static int remove_entry(struct removal *removal, int parent, const char *name, int depth);

static int unlock(int parent, const char *name)
{
    struct stat status;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return -1;
    bool is_locked = S_ISDIR(status.st_mode) && (status.st_mode & S_IRWXU) != S_IRWXU;
    return is_locked ? mode_change(parent, name, (status.st_mode & ACCESSPERMS) | S_IRWXU) : 0;
}

/* Recursion has to stop somewhere, so a directory that lies too deep moves to the top for the next pass. */
static int hoist(struct removal *removal, int parent, const char *name)
{
    removal->hoisted = true;
    return renameat(parent, name, removal->top, unique_name().text);
}

static int remove_children(struct removal *removal, int parent, const char *name, int depth)
{
    auto_directory DIR *directory = directory_open(parent, name);
    if (!directory)
        return -1;
    if (depth == 0)
        *removal = (struct removal){.top = dirfd(directory)};
    const struct dirent *entry;
    int more;
    while ((more = deadline_next_entry(directory, &entry)) > 0)
        if (remove_entry(removal, dirfd(directory), entry->d_name, depth + 1) < 0 && errno != ENOENT)
            return -1;
    return more;
}

static int remove_entry(struct removal *removal, int parent, const char *name, int depth)
{
    if (refuse_mount_point(parent, name) < 0)
        return -1;
    if (unlinkat(parent, name, 0) == 0)
        return 0;
    if (errno != EISDIR || unlock(parent, name) < 0)
        return -1;
    if (depth == TREE_MAX_DEPTH)
        return hoist(removal, parent, name);
    do {
        if (remove_children(removal, parent, name, depth) < 0)
            return -1;
    } while (depth == 0 && removal->hoisted);
    return unlinkat(parent, name, AT_REMOVEDIR);
}

int remove_tree(int parent, const char *name)
{
    struct removal removal = {.top = -1};
    return remove_entry(&removal, parent, name, 0) == 0 || errno == ENOENT ? 0 : -1;
}
