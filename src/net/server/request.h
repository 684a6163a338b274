/* What libmicrohttpd reports of a request, from its head to its end, and passing that on to the owner. */
#pragma once
#include <microhttpd.h>

#include "net/server/types.h"

/* Callbacks for libmicrohttpd. */
enum MHD_Result request_on_progress(void *data, struct MHD_Connection *handle, const char *path,
                                    const char *method, const char *version, const char *body,
                                    size_t *body_length, void **context);
void request_on_end(void *data, struct MHD_Connection *handle, void **context,
                    enum MHD_RequestTerminationCode reason);

/* Tells the owner of an exchange that `exchange_notify` queued. */
void request_deliver(struct exchange *exchange);
