/* The program of the mode `local`: a child with resource limits, and no isolation. */
#pragma once
#include <sys/types.h>

#include "base/message.h"

/* Starts what "run" describes: see main.c. Returns its pid, or -1 with `err` set. */
pid_t program_start(const struct message *run, struct error *err);

/* Kills and reaps every descendant. The caller is a subreaper, so each becomes its child in turn. */
void program_end_all(pid_t program);
