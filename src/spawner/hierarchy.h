/* Where on this machine a sandbox's cgroups go. */
#pragma once
#include <stdbool.h>

enum controller { CONTROLLER_MEMORY, CONTROLLER_PIDS, CONTROLLER_CPUACCT, CONTROLLER_CPU, CONTROLLER_COUNT };

struct hierarchy {
    bool unified;                  /* cgroup v2 */
    int parents[CONTROLLER_COUNT]; /* directories, or -1; controllers that share one share the descriptor */
};

/* v1: the spawner's own cgroup in each controller, so that limits on Airlock also bind its sandboxes.
 * v2: a cgroup with processes cannot hand out controllers, so the nearest ancestor that can. */
void hierarchy_find(struct hierarchy *hierarchy);

/* Whether one of the kernel's lists of controllers, parted by commas or blanks, has `word`. */
bool hierarchy_lists(const char *list, const char *word);
