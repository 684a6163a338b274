/* A strict check of untrusted JSON (RFC 8259, in UTF-8), which can also rewrite it so that lua-cjson loses
 * nothing. The text needs no terminating NUL. Recursion stops at JSON_DEEPEST levels. */
#pragma once
#include "base/buffer.h"

enum { JSON_DEEPEST = 1000 };

struct json_rules {
    size_t max_depth;
    size_t max_values;
    /* Rewrites each key as "<offset>:<key>". No two are then alike, so a decoder keeps duplicates. */
    bool locate_keys;
};

struct json_report {
    /* Containers count, keys do not. A decoder that ends up with fewer has dropped a duplicate key. */
    size_t values;
    char fault[80];
    size_t fault_offset;
};

/* Returns false with the fault in `report`, or true with a rewritten copy in `rewritten`, which stays empty
 * if the text is fine as it is. In the copy, `[]` and each number that a double may not carry faithfully
 * become a string of the byte 0xFF and their text. Valid UTF-8 never holds that byte, so it cannot be forged.
 * `rewritten` may be NULL; otherwise the caller checks its `failed`. */
bool json_scan(const char *text, size_t length, const struct json_rules *rules, struct buffer *rewritten,
               struct json_report *report);

/* Allocates nothing, and so does not look for duplicate keys. */
bool json_is_valid(const char *text, size_t length);
