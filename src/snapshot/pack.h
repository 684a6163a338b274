/* Writes a snapshot: a pax archive, compressed if it is sealed. No entry has an owner or a set-id bit. */
#pragma once
#include "base/message.h"
#include "snapshot/stream.h"

struct pack {
    struct archive *archive;
    struct stream stream;
};

MUST_CHECK int pack_begin(struct pack *pack, int fd, const char *key, struct error *err);

/* Takes "put", "directory" and "link" of workspace/calls.h, and "tree": the regular files beneath a
 * descriptor. */
MUST_CHECK int pack_add(struct pack *pack, const struct message *request, struct error *err);
MUST_CHECK int pack_finish(struct pack *pack, struct error *err);
