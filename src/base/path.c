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

int make_directories_beneath(int root, const char *path)
{
    int existing = open_directory(root, path);
    if (existing >= 0 || errno != ENOENT)
        return existing;

    auto_free char *parts = strdup(path);
    if (!parts)
        return -1;
    auto_close int current = open_directory(root, ".");
    for (char *rest = parts; rest && current >= 0;) {
        const char *name = strsep(&rest, "/");
        auto_close int parent = take_fd(&current);
        if (mkdirat(parent, name, 0755) == 0 || errno == EEXIST)
            current = open_directory(parent, name);
    }
    return take_fd(&current);
}

int make_parent_beneath(int root, const char *path, const char **name)
{
    const char *slash = strrchr(path, '/');
    *name = slash ? slash + 1 : path;
    auto_free char *parent = slash ? strndup(path, (size_t)(slash - path)) : strdup(".");
    return parent ? make_directories_beneath(root, parent) : -1;
}
