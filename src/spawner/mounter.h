/* airlock-mounter: adds the shares to a sandbox that was built, and has started its shell, before anyone knew
 * them. It stays root, outside the sandbox's PID namespace, serves one plan and exits.
 *
 * Such a sandbox's init says "ready" to its mounter, which passes that on to the host once the shares are in
 * place. If they cannot be placed, the host gets "failed". */
#pragma once
#include "spawner/entries.h"

struct mounter {
    struct ids ids;
    int init_channel; /* brings what `mounter_admit` sends, then "ready" */
    int plan_channel; /* brings the checked plan with its shares */
};

/* Returns its pid, or -1 with errno set. It exits with 0 only if the host has been told the outcome. */
MUST_CHECK pid_t mounter_start(const struct mounter *mounter);

/* For init, once it has entered its root: gives the mounter its way into the sandbox and to the host. */
MUST_CHECK int mounter_admit(int mounter_channel, int host_channel, const struct root *root,
                             const struct entry_mounts *mounts, struct error *err);
