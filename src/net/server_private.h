/* What the server's own files share. */
#pragma once
#include <microhttpd.h>
#include <sys/queue.h>

#include "net/server.h"
#include "net/server_exchange.h"
#include "net/server_listen.h"

struct connection {
    TAILQ_ENTRY(connection) link;
    struct MHD_Connection *handle;
    int socket;
    bool evicted;
    char *target;
    struct exchange *exchange;
    bool has_hangup;
    uv_poll_t hangup;
    char local_address[ADDRESS_TEXT_SIZE]; /* empty on a Unix socket */
};

struct server {
    uv_loop_t *loop;
    struct server_options options;
    struct MHD_Daemon *daemon; /* NULL once closed */
    bool closing;
    uv_poll_t poll;
    uv_timer_t timer;
    uv_idle_t soon;
    int open_handles;
    TAILQ_HEAD(, connection) connections; /* the longest unused first */
    unsigned connection_count;            /* without the evicted */
    STAILQ_HEAD(, exchange) changed;
};

struct exchange {
    int references;
    uv_loop_t *loop;
    struct server *server;         /* not to be used once ended */
    struct connection *connection; /* the same */
    const char *method;
    struct exchange_state state;

    STAILQ_ENTRY(exchange) link;
    bool queued;
    bool announced;
    void (*on_change)(void *data);
    void *data;

    bool is_protected;
    bool suspended;
    bool watching_hangup;

    bool past_head;
    bool body_wanted;
    struct buffer inbox;

    bool responding;
    unsigned status;
    uint64_t drain_bytes;
    struct MHD_Response *response; /* until libmicrohttpd can take it */
    struct buffer outbox;
    size_t outbox_sent;
    bool finished;
    struct file_source *file;
    struct pump *pump;
};

void server_run_soon(struct server *server);

/* Callbacks for libmicrohttpd. */
void connection_on_event(void *data, struct MHD_Connection *handle, void **context,
                         enum MHD_ConnectionNotificationCode event);
void *connection_on_target(void *data, const char *target, struct MHD_Connection *handle);
enum MHD_Result exchange_on_progress(void *data, struct MHD_Connection *handle, const char *path,
                                     const char *method, const char *version, const char *body,
                                     size_t *body_length, void **context);
void exchange_on_end(void *data, struct MHD_Connection *handle, void **context,
                     enum MHD_RequestTerminationCode reason);

/* Also counts as a use of the connection. */
struct connection *connection_use(struct server *server, struct MHD_Connection *handle);

/* From now on the current exchange is aborted if its client leaves. */
MUST_CHECK int connection_watch_hangup(struct connection *connection, uv_loop_t *loop);

void exchange_notify(struct exchange *exchange);
void exchange_deliver(struct exchange *exchange);
void exchange_suspend(struct exchange *exchange);
void exchange_resume(struct exchange *exchange);

static inline bool exchange_is_over(const struct exchange *exchange)
{
    return exchange->state.gone || exchange->state.ended;
}

enum MHD_Result body_receive(struct exchange *exchange, const char *data, size_t *length);

MUST_CHECK int response_start_sized(struct exchange *exchange, const struct response_head *head,
                                    uint64_t size);

/* The two sources of a response. Each `continue` reads more if there is room. All do nothing without one. */
void file_source_continue(struct exchange *exchange);
void file_source_stop(struct exchange *exchange);
void pump_continue(struct exchange *exchange);
void pump_stop(struct exchange *exchange, int error);
