/* A shim's program: a child with resource limits. */
#pragma once
#include <sys/types.h>

#include "base/message.h"

/* Runs in the child, just before the program does. */
typedef int program_confiner(const struct message *run, struct error *err);

/* Starts what "run" describes: see shim.h. Returns its pid, or -1 with `err` set, whose number is 0 if
 * the fault is not the command's. `confine` may be NULL. */
pid_t program_start(const struct message *run, program_confiner *confine, struct error *err);

/* Kills and reaps every descendant. The caller is a subreaper, so each becomes its child in turn. */
void program_end_all(pid_t program);
