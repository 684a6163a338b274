/* A snapshot's bytes on their way to or from a file. With a key they are sealed: encrypted, and checked chunk
 * by chunk, so that a change, a cut or another key is noticed before those bytes are used. Calls block. */
#pragma once
#include <sodium.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

enum { STREAM_CHUNK_BYTES = 64 * 1024 };

struct stream {
    int fd; /* borrowed */
    bool is_sealed;
    bool has_ended;
    struct error err; /* set by whatever returns -1 */
    crypto_secretstream_xchacha20poly1305_state state;
    size_t filled;
    unsigned char chunk[STREAM_CHUNK_BYTES];
};

/* `key` is 64 hexadecimal digits, or "" for bytes as they are. */
MUST_CHECK int stream_begin_writing(struct stream *stream, int fd, const char *key);
MUST_CHECK int stream_write(struct stream *stream, const void *data, size_t length);
MUST_CHECK int stream_end_writing(struct stream *stream);

MUST_CHECK int stream_begin_reading(struct stream *stream, int fd, const char *key);
/* Fills `chunk` and returns how far, or 0 at the end. */
MUST_CHECK ssize_t stream_read(struct stream *stream);
