/* The most that any plan may ask for. It is fixed before the host has read anything untrusted, so that
 * whoever takes over the host later does not become root. */
#pragma once
#include <sys/types.h>

#include "plan/plan.h"

struct ceiling {
    uid_t first_uid;
    uid_t last_uid;
    const struct message *message; /* its "readable" fields are the host directories that a plan may bind */
};

MUST_CHECK int ceiling_read(struct ceiling *ceiling, const struct message *message, struct error *err);
MUST_CHECK int ceiling_check(const struct ceiling *ceiling, const struct plan *plan, struct error *err);
