/* One sandbox's cgroups, named after its uid, on v1 or v2. */
#pragma once
#include <sys/types.h>

#include "plan/plan.h"
#include "plan/usage.h"
#include "spawner/hierarchy.h"

struct cgroup {
    const struct hierarchy *hierarchy;
    char name[40];
    bool made[CONTROLLER_COUNT];
};

/* Removes what a killed spawner left under that name. Fails only if its processes are still there. */
MUST_CHECK int cgroup_claim(struct cgroup *cgroup, const struct hierarchy *hierarchy, uid_t uid);

/* Makes what the machine offers; `cgroup_limit` reports the rest. It may be called again. */
void cgroup_create(struct cgroup *cgroup);

/* Sets the limits that belong to one control. */
MUST_CHECK int cgroup_limit(struct cgroup *cgroup, enum control control, const struct plan_limits *limits,
                            struct error *err);

/* Moving another process into a cgroup stalls for milliseconds, so a sandbox is never moved. On v2 it starts
 * in the directory that this opens (if there is one). */
MUST_CHECK int cgroup_open_directory(struct cgroup *cgroup, int *directory, struct error *err);

/* On v1 it moves itself, by writing "0" to each descriptor that this adds to `message`. */
MUST_CHECK int cgroup_add_task_files(const struct cgroup *cgroup, struct message *message, struct error *err);

/* Overwrites the figures that the cgroups know, and leaves the others. */
void cgroup_read_usage(const struct cgroup *cgroup, struct usage *usage);

/* Adds the file of each meter that exists, in order, and "unified" on v2. */
void cgroup_add_meters(const struct cgroup *cgroup, struct message *message);

void cgroup_remove(struct cgroup *cgroup);
