#include "spawner/scratch.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "spawner/rootless.h"

struct scratch_path {
    char text[PATH_MAX];
};

static struct scratch_path path_to(const char *name)
{
    struct scratch_path path;
    rootless_path(path.text, sizeof path.text, "/var/lib/airlock", name);
    return path;
}

static struct scratch_path path_of(uid_t uid)
{
    char name[32];
    snprintf(name, sizeof name, "scratch/%u", uid);
    return path_to(name);
}

int scratch_create(uid_t uid, struct error *err)
{
    struct scratch_path path = path_of(uid);
    if ((mkdir(path_to("").text, 0700) < 0 && errno != EEXIST) ||
        (mkdir(path_to("scratch").text, 0700) < 0 && errno != EEXIST) || mkdir(path.text, 0700) < 0)
        return error_errno(err, "create '%s'", path.text);
    struct ids owner = rootless_host_ids((struct ids){uid, uid});
    auto_close int fd = scratch_open(uid);
    return fd < 0 || fchown(fd, owner.uid, owner.gid) < 0
               ? error_errno(err, "give '%s' to the sandbox", path.text)
               : 0;
}

int scratch_open(uid_t uid)
{
    return open(path_of(uid).text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

int scratch_open_all(void)
{
    return open(path_to("scratch").text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

bool scratch_remove(uid_t uid)
{
    struct scratch_path path = path_of(uid);
    return access(path.text, F_OK) < 0 || rmdir(path.text) == 0;
}
