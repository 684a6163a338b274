#include "loop/installation.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

int installation_fd = -1;

static char path[PATH_MAX];
const char *const installation_path = path;

int installation_open(void)
{
    char *last_slash = readlink("/proc/self/exe", path, sizeof path - 1) < 0 ? NULL : strrchr(path, '/');
    if (!last_slash)
        return -1;
    last_slash[1] = '\0';
    installation_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return installation_fd;
}

int installation_inherit(void)
{
    installation_fd = INHERITED_INSTALLATION_FD;
    return fcntl(installation_fd, F_SETFD, FD_CLOEXEC);
}
