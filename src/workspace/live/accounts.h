/* The sandbox's /etc/passwd or /etc/group, read directly because a static program has no NSS. */
#pragma once
#include <stdint.h>

#include "base/buffer.h"
#include "base/cleanup.h"

enum { ACCOUNT_NAME_BYTES = 256 };

/* Set `file` and zero the rest. The file is read on first use; an unreadable one has no names. */
struct accounts {
    const char *file;
    struct buffer text;
    uint32_t last_id;
    char last_name[ACCOUNT_NAME_BYTES];
};

/* The name, or else the id in digits. Valid until the next call. */
const char *accounts_name(struct accounts *accounts, uint32_t id);

/* Takes a name or digits. */
MUST_CHECK bool accounts_find(struct accounts *accounts, const char *name, uint32_t *id);

void accounts_free(struct accounts *accounts);
