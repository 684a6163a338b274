/* What the driver tells us, in records that end with a NUL: "?" and a run's status, or "#" and the state. */
#pragma once
#include <stdbool.h>

#include "base/buffer.h"
#include "shell/watch.h"

enum { STATE_MAX_BYTES = 16 * 1024 * 1024 };

struct report {
    struct watch pipe;
    struct buffer record;
    void (*on_status)(unsigned code);
    void (*on_state)(const char *text, size_t length); /* `text` is NULL if there was too much of it */
};

/* Takes over `pipe`, which is non-blocking, in place of the last one. */
void report_listen(struct report *report, int pipe);

/* Handles what a shell wrote before it died, and drops a record that it left unfinished. */
void report_close(struct report *report);
