#include "workspace/live/copy.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "base/directory.h"
#include "base/path.h"
#include "workspace/live/deadline.h"
#include "workspace/live/location.h"
#include "workspace/tree.h"

enum { STEP_BYTES = 16 * 1024 * 1024 };

struct entry {
    int parent;
    const char *name;
};

static int copy_entry(struct entry from, struct entry to, int depth);

static int copy_range(int from, int to, off_t start, off_t end)
{
    if (lseek(to, start, SEEK_SET) < 0)
        return -1;
    while (start < end) {
        size_t step = end - start < STEP_BYTES ? (size_t)(end - start) : STEP_BYTES;
        ssize_t count = deadline_check() < 0 ? -1 : sendfile(to, from, &start, step);
        if (count <= 0)
            return (int)count;
    }
    return 0;
}

int copy_contents(int from, int to)
{
    struct stat status;
    if (fstat(from, &status) < 0)
        return -1;
    for (off_t end = 0; end < status.st_size;) {
        off_t start = lseek(from, end, SEEK_DATA);
        end = start < 0 ? -1 : lseek(from, start, SEEK_HOLE);
        if (end < 0 && errno == ENXIO)
            break;
        if (end < 0 || copy_range(from, to, start, end) < 0)
            return -1;
    }
    return ftruncate(to, status.st_size);
}

static int copy_file(struct entry from, struct entry to, mode_t mode)
{
    auto_close int source = open_beneath(from.parent, from.name, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    auto_close int copy =
        source < 0 ? -1 : open_beneath(to.parent, to.name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    return copy < 0 || copy_contents(source, copy) < 0 ? -1 : fchmod(copy, mode & ACCESSPERMS);
}

static int copy_link(struct entry from, struct entry to)
{
    char target[PATH_MAX] = {0};
    if (readlinkat(from.parent, from.name, target, sizeof target - 1) < 0)
        return -1;
    return symlinkat(target, to.parent, to.name);
}

static int copy_directory(struct entry from, struct entry to, mode_t mode, int depth)
{
    errno = E2BIG;
    auto_directory DIR *source = depth == TREE_MAX_DEPTH ? NULL : directory_open(from.parent, from.name);
    if (!source || mkdirat(to.parent, to.name, S_IRWXU) < 0)
        return -1;
    auto_close int copy = open_beneath(to.parent, to.name, O_RDONLY | O_DIRECTORY, 0);
    if (copy < 0)
        return -1;
    const struct dirent *child;
    int more;
    while ((more = deadline_next_entry(source, &child)) > 0)
        if (copy_entry((struct entry){dirfd(source), child->d_name}, (struct entry){copy, child->d_name},
                       depth + 1) < 0)
            return -1;
    return more < 0 ? -1 : fchmod(copy, mode & ALLPERMS);
}

static int copy_by_kind(struct entry from, struct entry to, mode_t mode, int depth)
{
    switch (mode & S_IFMT) {
    case S_IFREG:
        return copy_file(from, to, mode);
    case S_IFLNK:
        return copy_link(from, to);
    case S_IFDIR:
        return copy_directory(from, to, mode, depth);
    default:
        return mknodat(to.parent, to.name, mode & (S_IFMT | ACCESSPERMS), 0);
    }
}

static int copy_entry(struct entry from, struct entry to, int depth)
{
    struct stat status;
    if (refuse_mount_point(from.parent, from.name) < 0 ||
        fstatat(from.parent, from.name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        copy_by_kind(from, to, status.st_mode, depth) < 0)
        return -1;
    return utimensat(to.parent, to.name, (struct timespec[]){status.st_atim, status.st_mtim},
                     AT_SYMLINK_NOFOLLOW);
}

int copy_tree(int parent, const char *name, int new_parent, const char *new_name)
{
    return copy_entry((struct entry){parent, name}, (struct entry){new_parent, new_name}, 0);
}
