/* Starts the workers that read an overlay's upper: airlock-diff and airlock-commit. They keep a few of root's
 * capabilities, so the spawner itself opens the two directories that each of them gets. */
#pragma once
#include "plan/ceiling.h"

struct changes_programs {
    int diff;
    int commit;
};

/* The request has a channel, a "workspace", and "writes" for the commit worker. It may name an "upper" on
 * disk, or have a second descriptor for one in memory. A failure is told on the channel. `spawner` is a
 * pidfd. */
void changes_start(const struct ceiling *ceiling, struct changes_programs programs, int spawner,
                   const struct message *request);
