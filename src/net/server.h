/* An HTTP server for one listening socket: libmicrohttpd, driven by the event loop.
 *
 * Nothing here waits. The owner hears that an exchange has changed, and then looks at its state. Events are
 * never delivered from inside libmicrohttpd or from inside one of these calls, so a handler may call
 * anything. */
#pragma once
#include <stddef.h>
#include <uv.h>

#include "base/error.h"

struct exchange;
struct server;

struct server_options {
    unsigned max_connections; /* beyond this, the longest unused one that is not protected is dropped */
    unsigned idle_seconds;
    size_t connection_bytes; /* for a request's head, and for reading and writing */
    /* A request's head has arrived. The owner gets one reference to it. */
    void (*on_request)(void *data, struct exchange *exchange);
    void *data;
};

/* Takes over `listener`. Returns NULL with `err` set. */
struct server *server_open(uv_loop_t *loop, int listener, const struct server_options *options,
                           struct error *err);

void server_stop_accepting(struct server *server);

/* Drops every connection. Exchanges that are still held hear of it, and stay valid. */
void server_close(struct server *server);
