#include "spawner/hierarchy.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/vfs.h>

#include "base/io.h"

#define CGROUP_MOUNT "/sys/fs/cgroup"

static const char *const controller_names[CONTROLLER_COUNT] = {"memory", "pids", "cpuacct", "cpu"};

bool hierarchy_lists(const char *list, const char *word)
{
    for (size_t length; *list; list += length + (list[length] != '\0')) {
        length = strcspn(list, ", \n");
        if (length == strlen(word) && strncmp(list, word, length) == 0)
            return true;
    }
    return false;
}

static int open_cgroup(const char *path, long filesystem)
{
    auto_close int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct statfs status;
    return fd >= 0 && fstatfs(fd, &status) == 0 && status.f_type == filesystem ? take_fd(&fd) : -1;
}

static void find_v1_parent(struct hierarchy *hierarchy, const char *controllers, const char *own_path)
{
    int parent = -1;
    for (int i = 0; i < CONTROLLER_COUNT; i++) {
        if (!hierarchy_lists(controllers, controller_names[i]))
            continue;
        /* In a container, the mount itself may be the cgroup that the kernel calls `own_path`. */
        const char *candidates[] = {own_path, ""};
        for (size_t k = 0; k < COUNT_OF(candidates) && parent < 0; k++) {
            char path[PATH_MAX];
            snprintf(path, sizeof path, CGROUP_MOUNT "/%s%s", controller_names[i], candidates[k]);
            parent = open_cgroup(path, CGROUP_SUPER_MAGIC);
        }
        hierarchy->parents[i] = parent;
    }
}

static bool delegates_memory_and_pids(int cgroup)
{
    auto_buffer struct buffer enabled = {0};
    if (read_text_file(cgroup, "cgroup.subtree_control", &enabled) < 0)
        return false;
    if (hierarchy_lists(enabled.data, "memory") && hierarchy_lists(enabled.data, "pids"))
        return true;
    static const char request[] = "+memory +pids";
    auto_close int fd = openat(cgroup, "cgroup.subtree_control", O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write_all(fd, request, sizeof request - 1) == 0;
}

static void find_v2_parent(struct hierarchy *hierarchy, const char *own_path)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, CGROUP_MOUNT "%s", own_path);
    for (; strlen(path) >= strlen(CGROUP_MOUNT); *strrchr(path, '/') = '\0') {
        int parent = open_cgroup(path, CGROUP2_SUPER_MAGIC);
        if (parent >= 0 && delegates_memory_and_pids(parent)) {
            for (int i = 0; i < CONTROLLER_COUNT; i++)
                hierarchy->parents[i] = parent;
            return;
        }
        close_fd(&parent);
    }
}

void hierarchy_find(struct hierarchy *hierarchy)
{
    auto_close int unified_root = open_cgroup(CGROUP_MOUNT, CGROUP2_SUPER_MAGIC);
    hierarchy->unified = unified_root >= 0;
    for (int i = 0; i < CONTROLLER_COUNT; i++)
        hierarchy->parents[i] = -1;

    auto_buffer struct buffer membership = {0};
    if (read_text_file(AT_FDCWD, "/proc/self/cgroup", &membership) < 0)
        return;
    /* Each line is "id:controllers:path", and v2 names no controllers. */
    for (char *rest = membership.data; rest;) {
        char *line = strsep(&rest, "\n");
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line && !hierarchy->unified)
            find_v1_parent(hierarchy, controllers, line);
        else if (line && controllers[0] == '\0')
            find_v2_parent(hierarchy, line);
    }
}
