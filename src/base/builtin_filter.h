/* System call filters that were compiled from seccomp/ when Airlock was built. No message carries one, so
 * neither the host nor an app can change it. */
#pragma once
#include <stddef.h>

#include "base/error.h"

struct builtin_filter {
    const void *program;
    size_t length;
    const char *source;     /* its file in seccomp/ */
    const char *call_names; /* of an allow list: every call's name by its number, with spaces between */
};

/* Each worker is linked with its own; see make/filters.mk. */
extern const struct builtin_filter worker_filter;
/* Only in the spawner. */
extern const struct builtin_filter set_id_filter;

/* For a worker, before it reads its first request. From then on, a call that is not on the list sends
 * "failed" on standard input, with the call's name, and ends the process. */
MUST_CHECK int builtin_filter_confine_worker(const struct builtin_filter *allow_list, struct error *err);
