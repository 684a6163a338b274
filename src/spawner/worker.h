/* Starts a file worker: the sandbox's uid, no capabilities, no network, and one directory as its whole world.
 */
#pragma once
#include <sys/types.h>

struct worker {
    uid_t uid;
    int spawner;    /* a pidfd */
    int executable; /* statically linked, because there are no libraries in there */
    int directory;
    int channel; /* to the host; with -1 the worker empties the directory and exits */
};

/* Returns the pid, or -1 with errno set. */
pid_t worker_start(const struct worker *worker);
