/* Open connections. At the limit a newcomer displaces the longest unused one, so that peers who only hold
 * connections open cannot lock anybody out. */
#pragma once
#include "net/server/private.h"

/* Callbacks for libmicrohttpd. */
void connection_on_event(void *data, struct MHD_Connection *handle, void **context,
                         enum MHD_ConnectionNotificationCode event);
void *connection_on_target(void *data, const char *target, struct MHD_Connection *handle);

/* Also counts as a use of the connection. */
struct connection *connection_use(struct server *server, struct MHD_Connection *handle);

/* From now on the current exchange is aborted if its client leaves. */
MUST_CHECK int connection_watch_hangup(struct connection *connection, uv_loop_t *loop);
