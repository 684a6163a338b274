/* A program that is started before its job is known. It has a socket to init, the job socket: on it the
 * program says once that it is warm, and init later writes the job's variables, each ending in NUL, and one
 * NUL more.
 *
 * In a nested sandbox (see spawner/nested.h) init does not start the program. It asks the template to fork
 * one into its namespaces; see template/fork.h. */
#pragma once
#include <sys/types.h>

#include "base/message.h"

/* What the spawner leaves with the init of a nested sandbox. It is empty in any other. */
struct nested_handles {
    struct message namespaces; /* the user's first, then the PID namespace, then the rest */
    bool has_ruleset;          /* after the namespaces, for the program; see spawner/sockets.h */
    struct message cgroups;    /* a pid that is written to each of these moves into the sandbox's cgroups */
};

/* `request` has the program's descriptors, with the template's socket before the last. Closes all of
 * `nested`. Returns the pid of init's new child. */
MUST_CHECK pid_t warm_adopt(struct nested_handles *nested, struct message *request, int job_socket,
                            struct error *err);

/* Tells the host "warm", with the program's words as "text". */
void warm_pass_on(int job_socket, int channel);

MUST_CHECK int warm_send_job(int job_socket, const struct message *request, struct error *err);
