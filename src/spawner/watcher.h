/* airlock-watcher: holds a sandbox to its limits on memory and processes where no cgroup does. It has the
 * sandbox's uid and no capabilities. It is outside the sandbox's PID namespace, so the program can neither
 * see nor signal it.
 *
 * When a limit is passed it sends "exceeded" on the instance's control socket, with the "limit", which is
 * "memory" or "processes", and how much is "used". For memory it then kills the largest process, as the
 * kernel would. */
#pragma once
#include <sys/types.h>

#include "plan/plan.h"

struct watcher {
    struct ids ids;
    pid_t init;
    bool is_nested;    /* then `init` is the outer init of the real one */
    int ipc_namespace; /* the sandbox's, or -1 */
    int spawner;       /* a pidfd */
    int control;
    /* The host's "watch": "memory_bytes" and "processes" (0 for no limit), the sandbox's filesystems in
     * memory as descriptors, and the "input_bytes" in them that do not count. */
    const struct message *request;
};

/* Returns its pid, or -1 with errno set. It ends only if it is killed or fails. */
MUST_CHECK pid_t watcher_start(const struct watcher *watcher);
