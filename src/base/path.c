#include "base/path.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>

bool path_is_normal(const char *path)
{
    if (path[0] != '/')
        return false;
    while (*path == '/') {
        size_t length = strcspn(++path, "/");
        if (length <= 2 && strspn(path, ".") == length)
            return false;
        path += length;
    }
    return true;
}

bool path_is_within(const char *path, const char *directory)
{
    size_t length = strcmp(directory, "/") == 0 ? 0 : strlen(directory);
    return strncmp(path, directory, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

struct unique_name unique_name(void)
{
    uint64_t unique;
    if (getrandom(&unique, sizeof unique, 0) != sizeof unique)
        abort();
    struct unique_name name;
    snprintf(name.text, sizeof name.text, ".airlock-%016" PRIx64, unique);
    return name;
}

int open_beneath(int root, const char *path, int flags, mode_t mode)
{
    struct open_how how = {
        .flags = (unsigned)(flags | O_CLOEXEC),
        .mode = mode,
        .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS,
    };
    return (int)syscall(SYS_openat2, root, path, &how, sizeof how);
}

static int open_directory(int root, const char *path)
{
    return open_beneath(root, path, O_PATH | O_DIRECTORY, 0);
}

int make_directory_beneath(int root, const char *path, mode_t mode)
{
    const char *name = path;
    auto_close int own_parent = strchr(path, '/') ? make_parent_beneath(root, path, &name) : -1;
    int parent = name == path ? root : own_parent;
    return parent == -1 || (mkdirat(parent, name, mode) < 0 && errno != EEXIST)
               ? -1
               : open_directory(parent, name);
}

int make_directories_beneath(int root, const char *path)
{
    int existing = open_directory(root, path);
    return existing >= 0 || errno != ENOENT ? existing : make_directory_beneath(root, path, 0755);
}

int make_parent_beneath(int root, const char *path, const char **name)
{
    const char *slash = strrchr(path, '/');
    *name = slash ? slash + 1 : path;
    auto_free char *parent = slash ? strndup(path, (size_t)(slash - path)) : strdup(".");
    return parent ? make_directories_beneath(root, parent) : -1;
}
