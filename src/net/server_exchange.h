/* One request and its response. Once it has ended, every call is harmless and does nothing. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

struct exchange;

/* About this much is buffered in each direction before whoever produces it has to wait. */
enum { EXCHANGE_WINDOW = 256 * 1024, EXCHANGE_MAX_FRAME = 4 * 1024 * 1024, EXCHANGE_MAX_DELIMITER = 16 };

struct exchange_state {
    bool body_complete; /* nothing more will be added to the inbox */
    bool congested;     /* a window of the response is waiting for the client */
    bool pumping;
    int pump_error;          /* errno of the last pump; EMSGSIZE for a frame that was too large */
    bool gone;               /* the client will not get a whole response */
    bool ended;              /* the last change */
    uint64_t last_output_ms; /* by the loop's clock */
};

struct exchange_head {
    const char *method;
    const char *target; /* as sent: not decoded, and with its query */
    size_t size;
    const char *local_address; /* empty on a Unix socket */
};

typedef void exchange_header_visitor(void *data, const char *name, const char *value, size_t value_length);

/* These two are valid only during `on_request`. */
struct exchange_head exchange_head(const struct exchange *exchange);
void exchange_visit_headers(const struct exchange *exchange, exchange_header_visitor *visit, void *data);

const struct exchange_state *exchange_state(const struct exchange *exchange);
void exchange_watch(struct exchange *exchange, void (*on_change)(void *data), void *data);
void exchange_release(struct exchange *exchange);

/* Keeps the connection from being dropped to make room for another, until this exchange ends. */
void exchange_protect(struct exchange *exchange);
void exchange_disable_timeout(struct exchange *exchange);

/* Cuts the connection, so that the client cannot take a part of a response for the whole. */
void exchange_abort(struct exchange *exchange);

/* The body that has arrived and is not yet consumed. None is read before the first call. */
const struct buffer *exchange_inbox(struct exchange *exchange);
void exchange_consume(struct exchange *exchange, size_t count);

/* Consumes `count` bytes and writes them to `fd`, which it takes over, on another thread. */
void exchange_save(struct exchange *exchange, size_t count, int fd, void (*done)(void *data, int error),
                   void *data);

struct response_head {
    unsigned status;
    const char *const *headers; /* name, value, name, value, NULL */
    /* How much more of the request's body may be read and dropped first. Past that, the connection is cut.
     * With 0, a request whose body was never asked for is answered at once. */
    uint64_t drain_bytes;
};

/* One of these three starts the response. They fail only for a header that cannot be sent. */
MUST_CHECK int exchange_reply(struct exchange *exchange, const struct response_head *head, const char *body,
                              size_t length);
MUST_CHECK int exchange_start_stream(struct exchange *exchange, const struct response_head *head);

/* Takes over `fd`, and reads and closes it on another thread. A file that turns out shorter aborts. */
MUST_CHECK int exchange_reply_file(struct exchange *exchange, const struct response_head *head, int fd,
                                   uint64_t offset, uint64_t length);

void exchange_write(struct exchange *exchange, const char *data, size_t length);
void exchange_finish(struct exchange *exchange);

/* Takes over the pipe or socket `fd`, and copies it to the stream until its end. With a delimiter that is not
 * empty, only whole frames are copied. */
MUST_CHECK int exchange_pump(struct exchange *exchange, int fd, const char *delimiter,
                             size_t delimiter_length, struct error *err);
