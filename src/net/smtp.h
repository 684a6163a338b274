/* Sends mail through libcurl, each message on a thread of its own: libcurl's multi interface blocks while an
 * SMTP server takes a message and says goodbye. Only smtp and smtps; no proxy. */
#pragma once
#include <stdbool.h>
#include <uv.h>

#include "base/error.h"

/* Everything is copied, except `message`, which must last until `done`. */
struct smtp_request {
    const char *url;
    const char *from;
    const char *const *recipients;
    size_t recipient_count;
    const char *username; /* NULL: do not log in */
    const char *password;
    const char *message; /* headers and body, with CRLF */
    size_t message_length;
    bool allow_plain_text;
};

/* Called once, on the loop. `failure` is NULL if the server took the message. `is_in_doubt` says that it may
 * have, although it did not confirm it. */
typedef void smtp_done(void *data, const struct error *failure, bool is_in_doubt);

struct smtp_delivery;

struct smtp_delivery *smtp_start(uv_loop_t *loop, const struct smtp_request *request, smtp_done *done,
                                 void *data, struct error *err);

/* Asks the thread to give up. `done` still follows. */
void smtp_cancel(struct smtp_delivery *delivery);
