/* Reads git's binary formats from untrusted bytes. A read past the end gives zeros and sets `failed`, so a
 * caller checks once after several. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct cursor {
    const unsigned char *bytes;
    size_t length;
    size_t at;
    bool failed;
};

static inline struct cursor cursor_over(const void *bytes, size_t length)
{
    return (struct cursor){.bytes = bytes, .length = length};
}

/* Returns the next `count` bytes, or NULL. */
static inline const unsigned char *cursor_take(struct cursor *cursor, uint64_t count)
{
    cursor->failed |= !cursor->bytes || cursor->at > cursor->length || count > cursor->length - cursor->at;
    if (cursor->failed)
        return NULL;
    cursor->at += count;
    return cursor->bytes + cursor->at - count;
}

/* Big-endian. */
static inline uint64_t cursor_number(struct cursor *cursor, size_t size)
{
    const unsigned char *bytes = cursor_take(cursor, size);
    uint64_t number = 0;
    for (size_t i = 0; bytes && i < size; i++)
        number = number << 8 | bytes[i];
    return number;
}

/* The variable-length number of reftables, version 4 of the index, and offsets in packs. */
static inline uint64_t cursor_varint(struct cursor *cursor)
{
    uint64_t byte = cursor_number(cursor, 1);
    uint64_t number = byte & 0x7f;
    while (byte & 0x80) {
        byte = cursor_number(cursor, 1);
        number = (number + 1) << 7 | (byte & 0x7f);
    }
    return number;
}
