/* The life of an exchange. Whenever it waits for its owner, its connection is suspended. */
#include <string.h>
#include <sys/socket.h>

#include "net/server_private.h"

enum { SMALL_BODY_DIGITS = 4 };

void exchange_release(struct exchange *exchange)
{
    if (--exchange->references == 0)
        free(exchange);
}

void exchange_notify(struct exchange *exchange)
{
    if (exchange->queued || exchange->state.ended)
        return;
    exchange->queued = true;
    exchange->references++;
    STAILQ_INSERT_TAIL(&exchange->server->changed, exchange, link);
    server_run_soon(exchange->server);
}

/* libmicrohttpd does not look at a suspended connection, so it would never notice the client leaving. */
static void watch_hangup(struct exchange *exchange)
{
    if (exchange->watching_hangup)
        return;
    exchange->watching_hangup = true;
    if (connection_watch_hangup(exchange->connection, exchange->loop) < 0)
        exchange_abort(exchange);
}

void exchange_deliver(struct exchange *exchange)
{
    exchange->queued = false;
    if (exchange->announced) {
        if (exchange->on_change)
            exchange->on_change(exchange->data);
    } else if (!exchange_is_over(exchange)) {
        exchange->announced = true;
        exchange->references++;
        exchange->server->options.on_request(exchange->server->options.data, exchange);
    }
    if (exchange->suspended)
        watch_hangup(exchange);
    exchange_release(exchange);
}

void exchange_suspend(struct exchange *exchange)
{
    if (exchange->suspended)
        return;
    exchange->suspended = true;
    MHD_suspend_connection(exchange->connection->handle);
    if (!exchange->watching_hangup)
        exchange_notify(exchange);
}

void exchange_resume(struct exchange *exchange)
{
    if (!exchange->suspended)
        return;
    exchange->suspended = false;
    MHD_resume_connection(exchange->connection->handle);
    /* Before version 1, resuming does not make the daemon's descriptor readable. */
    server_run_soon(exchange->server);
}

void exchange_abort(struct exchange *exchange)
{
    if (exchange_is_over(exchange))
        return;
    exchange->state.gone = true;
    shutdown(exchange->connection->socket, SHUT_RDWR);
    exchange_resume(exchange);
    exchange_notify(exchange);
}

static enum MHD_Result count_body_header(void *count, enum MHD_ValueKind kind, const char *name,
                                         const char *value)
{
    (void)kind;
    (void)value;
    *(unsigned *)count += strcasecmp(name, "Content-Length") == 0 ||
                          strcasecmp(name, "Transfer-Encoding") == 0 || strcasecmp(name, "Expect") == 0;
    return MHD_YES;
}

/* A body of a few digits' length is worth less than the turn of the loop that asking for it would take. */
static bool takes_body_unasked(struct MHD_Connection *handle)
{
    const char *length = MHD_lookup_connection_value(handle, MHD_HEADER_KIND, "Content-Length");
    if (!length || strcmp(length, "0") == 0)
        return !MHD_lookup_connection_value(handle, MHD_HEADER_KIND, "Transfer-Encoding");
    unsigned body_headers = 0;
    MHD_get_connection_values(handle, MHD_HEADER_KIND, count_body_header, &body_headers);
    return body_headers == 1 && strlen(length) <= SMALL_BODY_DIGITS;
}

static struct exchange *begin(struct server *server, struct connection *connection, const char *method)
{
    struct exchange *exchange = allocate_zeroed(sizeof *exchange);
    exchange->references = 1;
    exchange->loop = server->loop;
    exchange->server = server;
    exchange->connection = connection;
    exchange->method = method;
    exchange->body_wanted = takes_body_unasked(connection->handle);
    connection->exchange = exchange;
    exchange_notify(exchange);
    return exchange;
}

static enum MHD_Result respond_or_wait(struct exchange *exchange)
{
    if (!exchange->response) {
        exchange_suspend(exchange);
        return MHD_YES;
    }
    enum MHD_Result result =
        MHD_queue_response(exchange->connection->handle, exchange->status, exchange->response);
    MHD_destroy_response(exchange->response);
    exchange->response = NULL;
    return result;
}

/* A response can be queued only here, which closes the connection after it, or when the body is complete. */
static enum MHD_Result on_head(struct exchange *exchange)
{
    if (!exchange->body_wanted && exchange->drain_bytes == 0)
        return respond_or_wait(exchange);
    exchange->past_head = true;
    return MHD_YES;
}

enum MHD_Result exchange_on_progress(void *data, struct MHD_Connection *handle, const char *path,
                                     const char *method, const char *version, const char *body,
                                     size_t *body_length, void **context)
{
    (void)path;
    (void)version;
    struct server *server = data;
    struct connection *connection = connection_use(server, handle);
    if (server->closing || connection->evicted || !connection->target)
        return MHD_NO;
    if (!*context)
        *context = begin(server, connection, method);
    struct exchange *exchange = *context;
    if (exchange->state.gone)
        return MHD_NO;
    if (!exchange->past_head)
        return on_head(exchange);
    if (*body_length > 0)
        return body_receive(exchange, body, body_length);
    exchange->state.body_complete = true;
    exchange_notify(exchange);
    return respond_or_wait(exchange);
}

void exchange_on_end(void *data, struct MHD_Connection *handle, void **context,
                     enum MHD_RequestTerminationCode reason)
{
    (void)data;
    (void)handle;
    struct exchange *exchange = *context;
    if (!exchange)
        return;
    *context = NULL;
    exchange_notify(exchange);
    exchange->state.gone |= reason != MHD_REQUEST_TERMINATED_COMPLETED_OK;
    exchange->state.ended = true;
    exchange->suspended = false;
    exchange->connection->exchange = NULL;

    if (exchange->response)
        MHD_destroy_response(exchange->response);
    file_source_stop(exchange);
    pump_stop(exchange, 0);
    buffer_free(&exchange->inbox);
    buffer_free(&exchange->outbox);
    exchange_release(exchange);
}

struct exchange_head exchange_head(const struct exchange *exchange)
{
    const struct connection *connection = exchange->connection;
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(connection->handle, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE);
    return (struct exchange_head){.method = exchange->method,
                                  .target = connection->target,
                                  .size = info ? info->header_size : 0,
                                  .local_address = connection->local_address};
}

struct visit {
    exchange_header_visitor *visit;
    void *data;
};

static enum MHD_Result visit_header(void *data, enum MHD_ValueKind kind, const char *name, size_t name_length,
                                    const char *value, size_t value_length)
{
    (void)kind;
    (void)name_length;
    const struct visit *visit = data;
    visit->visit(visit->data, name, value ? value : "", value_length);
    return MHD_YES;
}

void exchange_visit_headers(const struct exchange *exchange, exchange_header_visitor *visit, void *data)
{
    MHD_get_connection_values_n(exchange->connection->handle, MHD_HEADER_KIND, visit_header,
                                &(struct visit){visit, data});
}

const struct exchange_state *exchange_state(const struct exchange *exchange)
{
    return &exchange->state;
}

void exchange_watch(struct exchange *exchange, void (*on_change)(void *data), void *data)
{
    exchange->on_change = on_change;
    exchange->data = data;
}

void exchange_protect(struct exchange *exchange)
{
    exchange->is_protected = true;
}

void exchange_disable_timeout(struct exchange *exchange)
{
    if (!exchange_is_over(exchange))
        MHD_set_connection_option(exchange->connection->handle, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
}
