#include "spawner/cgroup.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "spawner/rootless.h"

enum { CPU_PERIOD_US = 100000, KERNEL_MAX_PIDS = 4194304 };

static int parent_of(const struct cgroup *cgroup, int controller)
{
    return cgroup->hierarchy->parents[controller];
}

/* Controllers that are mounted together share one directory, which belongs to the first of them. */
static int owner_of(const struct cgroup *cgroup, int controller)
{
    int owner = 0;
    while (parent_of(cgroup, owner) != parent_of(cgroup, controller))
        owner++;
    return owner;
}

static int make(struct cgroup *cgroup, enum controller controller)
{
    int parent = parent_of(cgroup, controller);
    int owner = owner_of(cgroup, controller);
    if (cgroup->made[owner])
        return 0;
    errno = ENOENT;
    if (parent < 0 || mkdirat(parent, cgroup->name, 0755) < 0)
        return -1;
    cgroup->made[owner] = true;
    return 0;
}

static int open_file(const struct cgroup *cgroup, int controller, const char *file, int flags)
{
    char path[96];
    snprintf(path, sizeof path, "%s/%s", cgroup->name, file);
    errno = ENOENT;
    if (!cgroup->made[owner_of(cgroup, controller)])
        return -1;
    return openat(parent_of(cgroup, controller), path, flags | O_CLOEXEC);
}

static int set(const struct cgroup *cgroup, enum controller controller, const char *file, uint64_t value)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, value);
    auto_close int fd = open_file(cgroup, controller, file, O_WRONLY);
    return fd < 0 ? -1 : write_all(fd, text, strlen(text));
}

int cgroup_claim(struct cgroup *cgroup, const struct hierarchy *hierarchy, uid_t uid)
{
    *cgroup = (struct cgroup){.hierarchy = hierarchy};
    if (is_rootless)
        snprintf(cgroup->name, sizeof cgroup->name, "airlock-%u-%" PRIx64, uid, rootless_lease_domain());
    else
        snprintf(cgroup->name, sizeof cgroup->name, "airlock-%u", uid);
    for (int i = 0; i < CONTROLLER_COUNT; i++)
        if (owner_of(cgroup, i) == i && parent_of(cgroup, i) >= 0 &&
            unlinkat(parent_of(cgroup, i), cgroup->name, AT_REMOVEDIR) < 0 && errno == EBUSY)
            return -1;
    return 0;
}

void cgroup_create(struct cgroup *cgroup)
{
    /* The cpu controller is slow to make and seldom wanted, so it waits for a plan that needs it. */
    const enum controller usual[] = {CONTROLLER_MEMORY, CONTROLLER_PIDS, CONTROLLER_CPUACCT};
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        make(cgroup, usual[i]);
}

/* Swap must not stretch the limit. A kernel that does not account for swap lacks the file for it. */
static int limit_memory(const struct cgroup *cgroup, uint64_t bytes)
{
    if (cgroup->hierarchy->unified) {
        if (set(cgroup, CONTROLLER_MEMORY, "memory.max", bytes) < 0)
            return -1;
        return set(cgroup, CONTROLLER_MEMORY, "memory.swap.max", 0) < 0 && errno != ENOENT ? -1 : 0;
    }
    if (set(cgroup, CONTROLLER_MEMORY, "memory.limit_in_bytes", bytes) < 0)
        return -1;
    /* v1 counts TCP buffers apart from the rest, and only once they have a limit. */
    if (set(cgroup, CONTROLLER_MEMORY, "memory.kmem.tcp.limit_in_bytes", bytes) < 0 && errno != ENOENT)
        return -1;
    if (set(cgroup, CONTROLLER_MEMORY, "memory.memsw.limit_in_bytes", bytes) == 0)
        return 0;
    return errno == ENOENT ? set(cgroup, CONTROLLER_MEMORY, "memory.swappiness", 0) : -1;
}

static int limit_processes(const struct cgroup *cgroup, uint64_t processes)
{
    uint64_t with_init = processes + 1;
    return set(cgroup, CONTROLLER_PIDS, "pids.max",
               with_init < KERNEL_MAX_PIDS ? with_init : KERNEL_MAX_PIDS);
}

static int limit_cores(struct cgroup *cgroup, uint64_t millicores)
{
    uint64_t quota_us = millicores * (CPU_PERIOD_US / 1000);
    if (!cgroup->hierarchy->unified)
        return make(cgroup, CONTROLLER_CPU) < 0 ? -1
                                                : set(cgroup, CONTROLLER_CPU, "cpu.cfs_quota_us", quota_us);

    static const char request[] = "+cpu";
    auto_close int delegation = open_file(cgroup, CONTROLLER_CPU, "../cgroup.subtree_control", O_WRONLY);
    if (delegation < 0 || write_all(delegation, request, sizeof request - 1) < 0)
        return -1;
    return set(cgroup, CONTROLLER_CPU, "cpu.max", quota_us);
}

static int limit_cpu(struct cgroup *cgroup, const struct plan_limits *limits)
{
    /* The host enforces CPU time by asking for the usage, so that only needs the accounting to exist. */
    errno = ENOENT;
    if (limits->cpu_ms && !cgroup->made[owner_of(cgroup, CONTROLLER_CPUACCT)])
        return -1;
    return limits->millicores ? limit_cores(cgroup, limits->millicores) : 0;
}

int cgroup_limit(struct cgroup *cgroup, enum control control, const struct plan_limits *limits,
                 struct error *err)
{
    int result = 0;
    if (control == CONTROL_MEMORY && limits->memory_bytes)
        result = limit_memory(cgroup, limits->memory_bytes);
    else if (control == CONTROL_PROCESSES && limits->processes)
        result = limit_processes(cgroup, limits->processes);
    else if (control == CONTROL_CPU)
        result = limit_cpu(cgroup, limits);
    if (result < 0 && (errno == ENOENT || errno == EACCES || errno == EROFS))
        return error_set(err, ENOENT, "this machine has no writable cgroup that limits %s",
                         control_names[control]);
    return result < 0 ? error_errno(err, "limit %s with a cgroup", control_names[control]) : 0;
}

int cgroup_open_directory(struct cgroup *cgroup, int *directory, struct error *err)
{
    if (cgroup->hierarchy->unified)
        cgroup_create(cgroup);
    if (!cgroup->hierarchy->unified || !cgroup->made[CONTROLLER_MEMORY])
        return 0;
    *directory = open_file(cgroup, CONTROLLER_MEMORY, ".", O_RDONLY | O_DIRECTORY);
    return *directory < 0 ? error_errno(err, "open the cgroup %s", cgroup->name) : 0;
}

int cgroup_add_task_files(const struct cgroup *cgroup, struct message *message, struct error *err)
{
    for (int i = 0; i < CONTROLLER_COUNT && !cgroup->hierarchy->unified; i++) {
        if (!cgroup->made[i])
            continue;
        int tasks = open_file(cgroup, i, "tasks", O_WRONLY);
        if (tasks < 0)
            return error_errno(err, "open the cgroup %s", cgroup->name);
        message_add_fd(message, tasks);
    }
    return 0;
}

static int open_meter(const struct cgroup *cgroup, enum meter meter)
{
    static const enum controller controllers[METER_COUNT] = {
        [METER_CPU_US] = CONTROLLER_CPUACCT,
        [METER_PEAK_MEMORY_BYTES] = CONTROLLER_MEMORY,
        [METER_OOM_KILLS] = CONTROLLER_MEMORY,
        [METER_REFUSED_FORKS] = CONTROLLER_PIDS,
    };
    return open_file(cgroup, controllers[meter], meter_file(meter, cgroup->hierarchy->unified), O_RDONLY);
}

void cgroup_read_usage(const struct cgroup *cgroup, struct usage *usage)
{
    for (int i = 0; i < METER_COUNT; i++) {
        auto_close int file = open_meter(cgroup, i);
        meter_read(i, cgroup->hierarchy->unified, file, usage);
    }
}

void cgroup_add_meters(const struct cgroup *cgroup, struct message *message)
{
    if (cgroup->hierarchy->unified)
        message_add_text(message, "unified", "");
    for (int i = 0; i < METER_COUNT; i++) {
        int file = open_meter(cgroup, i);
        if (file >= 0)
            message_add_fd(message, file);
    }
}

void cgroup_remove(struct cgroup *cgroup)
{
    for (int i = 0; i < CONTROLLER_COUNT; i++)
        if (cgroup->made[i] && unlinkat(parent_of(cgroup, i), cgroup->name, AT_REMOVEDIR) == 0)
            cgroup->made[i] = false;
}
