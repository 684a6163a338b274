/* The sandbox's /etc/passwd or /etc/group, read directly because a static program has no NSS. */
#pragma once
#include <stdint.h>

#include "base/buffer.h"
#include "base/cleanup.h"

enum { PASSWD_NAME_BYTES = 256 };

/* Set `file` and zero the rest. The file is read on first use; an unreadable one has no names. */
struct passwd {
    const char *file;
    struct buffer text;
    uint32_t last_id;
    char last_name[PASSWD_NAME_BYTES];
};

/* The name, or else the id in digits. Valid until the next call. */
const char *passwd_name(struct passwd *passwd, uint32_t id);

/* Takes a name or digits. */
MUST_CHECK bool passwd_find(struct passwd *passwd, const char *name, uint32_t *id);

void passwd_free(struct passwd *passwd);
