/* A sandbox that a template interpreter can fork a child into, although the template has no privilege.
 *
 * The kernel lets a process enter only a PID namespace beneath its own, and only namespaces whose user
 * namespace it owns. So the root is built, as for any sandbox, by a keeper that lives in the template's PID
 * namespace. The keeper then starts init in new namespaces, under a user namespace that is owned by the
 * template's uid and maps nothing but the sandbox's own. To the spawner, the keeper stands for init: it ends
 * only when no process of the sandbox is left. */
#pragma once
#include "init/warm.h"
#include "spawner/setup.h"

/* Has the keeper end the sandbox. SIGKILL would not wait for the processes in it. */
#define NEST_KILL_SIGNAL SIGTERM

/* Like `setup_start`. `template` is PID 1 of the template's sandbox. */
MUST_CHECK pid_t nest_start(struct setup *setup, int birthplace, pid_t template, struct error *err);

/* For the keeper, as its first step. */
void nest_become_killable(void);

/* For the keeper, in the finished root. Returns only in init, which is still privileged in its namespaces.
 * Takes over `cgroups`. */
MUST_CHECK int nest_enter(const struct setup *setup, struct message *cgroups, struct nest *nest,
                          struct error *err);

/* Closes every descriptor but `channel` and those of `nest`. */
MUST_CHECK int nest_close_others(const struct nest *nest, int channel);
