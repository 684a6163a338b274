/* The names in several directories, as one sorted list without repeats. Calls fail with -1 and errno. */
#pragma once
#include "base/buffer.h"
#include "base/cleanup.h"

struct names {
    struct buffer text;
    const char **sorted;
    size_t count;
};

#define auto_names __attribute__((cleanup(names_free)))

/* A `directory` of -1 has none. */
MUST_CHECK int names_add(struct names *names, int directory);
/* Once, after the last directory. */
MUST_CHECK int names_sort(struct names *names);
void names_free(struct names *names);
