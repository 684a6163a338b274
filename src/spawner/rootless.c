#include "spawner/rootless.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"

bool is_rootless;

static struct ids own;
static const char *own_directory;
static uint64_t lease_domain;

static int write_setting(const char *path, const char *text)
{
    auto_close int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd < 0 ? -1 : write_all(fd, text, strlen(text));
}

static int write_map(const char *path, uint32_t inside, uint32_t outside)
{
    char line[32];
    snprintf(line, sizeof line, "%u %u 1", inside, outside);
    return write_setting(path, line);
}

static int enter_namespace(struct ids inside)
{
    if (unshare(CLONE_NEWUSER) < 0 || write_setting("/proc/self/setgroups", "deny") < 0 ||
        write_map("/proc/self/uid_map", inside.uid, own.uid) < 0)
        return -1;
    return write_map("/proc/self/gid_map", inside.gid, own.gid);
}

int rootless_begin(const char *directory, struct error *err)
{
    struct stat status;
    own = (struct ids){geteuid(), getegid()};
    is_rootless = own.uid != 0;
    if (!is_rootless)
        return 0;
    own_directory = directory;
    if (stat(directory, &status) < 0)
        return error_errno(err, "use the state directory '%s'", directory);
    lease_domain = status.st_ino;
    /* AppArmor lets the first call through and refuses what follows. */
    if (enter_namespace(own) == 0 && unshare(CLONE_NEWNS) == 0)
        return 0;
    return error_set(err, EUSERS, "without root Airlock needs a user namespace, and cannot create one: %s",
                     errno == ENOSPC ? "the limit on their number is reached" : strerror(errno));
}

void rootless_path(char *path, size_t size, const char *for_root, const char *name)
{
    snprintf(path, size, "%s/%s", is_rootless ? own_directory : for_root, name);
}

uint64_t rootless_lease_domain(void)
{
    return lease_domain;
}

struct ids rootless_host_ids(struct ids ids)
{
    return is_rootless ? own : ids;
}

int rootless_appear_as(struct ids ids, struct error *err)
{
    return is_rootless && enter_namespace(ids) < 0 ? error_errno(err, "appear as uid %u", ids.uid) : 0;
}
