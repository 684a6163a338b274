/* One way to write a scan's changes. */
#pragma once
#include <stdio.h>

#include "changes/node.h"

/* The host's choice for a node. A comment is shown to the reader, but `git apply` passes over it. */
enum { MARK_LEFT_OUT = '0', MARK_WRITTEN = '1', MARK_COMMENT = '#' };

struct format_options {
    const char *marks;   /* one for each node */
    bool has_sha256_ids; /* the workspace's repository names its objects by SHA-256 */
};

struct format {
    const char *name;
    /* Whether the format has a way to say this change, which can cross. */
    bool (*expresses)(const struct node *node);
    /* About how many bytes the node adds before compression. */
    int64_t (*size)(const struct node *node);
    /* A file that the session has removed since the scan is left out. May change the nodes. */
    int (*write)(struct scan *scan, const struct format_options *options, FILE *out, struct error *err);
};

extern const struct format tar_format;
extern const struct format patch_format;
