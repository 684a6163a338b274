#include "container/cgroups.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/io.h"

#define MOUNT "/sys/fs/cgroup"

static const char *const v1_mounts[CONTROLLER_COUNT] = {
    [CONTROLLER_MEMORY] = MOUNT "/memory",
    [CONTROLLER_PIDS] = MOUNT "/pids",
    [CONTROLLER_CPUACCT] = MOUNT "/cpuacct",
    [CONTROLLER_CPU] = MOUNT "/cpu",
};

static bool is_unified(void)
{
    return access(MOUNT "/cgroup.controllers", F_OK) == 0;
}

int container_read_usage(struct usage *usage, struct error *err)
{
    static struct hierarchy hierarchy;
    static struct cgroup own = {.hierarchy = &hierarchy, .name = "."};
    hierarchy.unified = is_unified();
    for (int i = 0; i < CONTROLLER_COUNT; i++) {
        const char *path = hierarchy.unified ? MOUNT : v1_mounts[i];
        if (!own.made[i])
            hierarchy.parents[i] = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (hierarchy.parents[i] < 0)
            return error_errno(err, "open the container's cgroup '%s'", path);
        own.made[i] = true;
    }
    cgroup_read_usage(&own, usage);
    return 0;
}

static int make_writable(const char *path, struct error *err)
{
    if (mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return error_errno(err, "make '%s' writable", path);
    return 0;
}

/* On v2, a cgroup that has processes cannot hand out controllers. */
static int move_to_leaf(struct error *err)
{
    auto_close int members =
        mkdir(MOUNT "/worker", 0755) < 0 ? -1 : open(MOUNT "/worker/cgroup.procs", O_WRONLY | O_CLOEXEC);
    return members < 0 || write_all(members, "0", 1) < 0 ? error_errno(err, "enter a cgroup of its own") : 0;
}

int container_delegate_cgroups(struct error *err)
{
    if (is_unified())
        return make_writable(MOUNT, err) < 0 ? -1 : move_to_leaf(err);
    for (int i = 0; i < CONTROLLER_COUNT; i++)
        if (make_writable(v1_mounts[i], err) < 0)
            return -1;
    return 0;
}
