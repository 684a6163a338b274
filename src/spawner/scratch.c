#include "spawner/scratch.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#define STATE_ROOT "/var/lib/airlock"
#define SCRATCH_ROOT STATE_ROOT "/scratch"

struct scratch_path {
    char text[sizeof SCRATCH_ROOT + 16];
};

static struct scratch_path path_of(uid_t uid)
{
    struct scratch_path path;
    snprintf(path.text, sizeof path.text, SCRATCH_ROOT "/%u", uid);
    return path;
}

int scratch_create(uid_t uid, struct error *err)
{
    struct scratch_path path = path_of(uid);
    if ((mkdir(STATE_ROOT, 0700) < 0 && errno != EEXIST) ||
        (mkdir(SCRATCH_ROOT, 0700) < 0 && errno != EEXIST) || mkdir(path.text, 0700) < 0)
        return error_errno(err, "create '%s'", path.text);
    auto_close int fd = scratch_open(uid);
    return fd < 0 || fchown(fd, uid, uid) < 0 ? error_errno(err, "give '%s' to the sandbox", path.text) : 0;
}

int scratch_open(uid_t uid)
{
    return open(path_of(uid).text, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

bool scratch_remove(uid_t uid)
{
    struct scratch_path path = path_of(uid);
    return access(path.text, F_OK) < 0 || rmdir(path.text) == 0;
}
