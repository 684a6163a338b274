/* Keeps a sandbox from the host's Unix sockets. A read-only mount does not stop connect(), so this takes
 * Landlock, as of Linux 7.1. Sockets that the sandbox itself listens on are not affected. */
#pragma once
#include "plan/plan.h"

bool sockets_can_be_refused(void);

/* Returns a ruleset that leaves only the tool bridge, and what lies at or beneath the plan's ENTRY_SOCKETS.
 */
MUST_CHECK int sockets_new_ruleset(int root, const struct plan *plan, struct error *err);

/* Binds this process and all that it starts. It must have set no_new_privs. */
MUST_CHECK int sockets_restrict(int ruleset, struct error *err);
