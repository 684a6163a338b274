/* One way to write a scan's changes. */
#pragma once
#include <stdio.h>

#include "changes/node.h"

struct format {
    const char *name;
    /* Whether the format has a way to say this change, which can cross. */
    bool (*expresses)(const struct node *node);
    /* About how many bytes the node adds before compression. */
    int64_t (*size)(const struct node *node);
    int (*write)(const struct scan *scan, FILE *out, struct error *err);
};

extern const struct format tar_format;
extern const struct format patch_format;
extern const struct format list_format;
