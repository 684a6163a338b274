/* A request's body, one window at a time. */
#pragma once
#include "base/buffer.h"
#include "base/cleanup.h"
#include "net/server/types.h"

/* The body that has arrived and is not yet consumed. None is read before the first call. */
const struct buffer *exchange_inbox(struct exchange *exchange);
void exchange_consume(struct exchange *exchange, size_t count);

/* Consumes `count` bytes and writes them to `fd`, which it takes over, on another thread. */
void exchange_save(struct exchange *exchange, size_t count, int fd, void (*done)(void *data, int error),
                   void *data);

/* Takes a part that has arrived. Returns false if the connection must be cut. */
MUST_CHECK bool body_receive(struct exchange *exchange, const char *data, size_t count);
