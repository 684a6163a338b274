#include "net/server/pump.h"

#include <string.h>

#include "net/server/exchange.h"
#include "net/server/private.h"

enum { READ_BLOCK = 64 * 1024 };

struct pump {
    uv_poll_t poll;
    struct exchange *exchange;
    int fd;
    char delimiter[EXCHANGE_MAX_DELIMITER];
    size_t delimiter_length;
    struct buffer held; /* the start of a frame */
};

static void on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

void pump_stop(struct exchange *exchange, int error)
{
    struct pump *pump = exchange->pump;
    if (!pump)
        return;
    exchange->pump = NULL;
    exchange->state.pumping = false;
    exchange->state.pump_error = error;
    uv_close((uv_handle_t *)&pump->poll, on_closed);
    close_fd(&pump->fd);
    buffer_free(&pump->held);
    exchange_notify(exchange);
}

/* How many of the held bytes are whole frames. The first `searched` of them hold no delimiter. */
static size_t whole_frames(const struct pump *pump, size_t searched)
{
    size_t width = pump->delimiter_length;
    for (size_t end = pump->held.length; end > searched && end >= width; end--)
        if (memcmp(pump->held.data + end - width, pump->delimiter, width) == 0)
            return end;
    return 0;
}

/* Returns 0 or an errno. */
static int forward(struct pump *pump, const char *block, size_t count)
{
    size_t searched = pump->held.length;
    buffer_append(&pump->held, block, count);
    if (pump->held.failed)
        return ENOMEM;
    size_t whole = whole_frames(pump, searched);
    if (whole > 0) {
        exchange_write(pump->exchange, pump->held.data, whole);
        buffer_drop_front(&pump->held, whole);
    }
    return pump->held.length > EXCHANGE_MAX_FRAME ? EMSGSIZE : 0;
}

/* libuv reports an error by stopping the handle. Reading finds out what it was. */
static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct pump *pump = poll->data;
    struct exchange *exchange = pump->exchange;
    char block[READ_BLOCK];
    ssize_t count = read(pump->fd, block, sizeof block);
    int error = count < 0 ? errno : forward(pump, block, (size_t)count);
    if (count == 0 || error == ECONNRESET)
        pump_stop(exchange, 0);
    else if (error && error != EAGAIN && error != EINTR)
        pump_stop(exchange, error);
    else if (exchange->state.congested)
        uv_poll_stop(poll);
    else if (status < 0)
        pump_continue(exchange);
}

void pump_continue(struct exchange *exchange)
{
    if (exchange->pump && !exchange->state.congested)
        uv_poll_start(&exchange->pump->poll, UV_READABLE, on_readable);
}

int exchange_pump(struct exchange *exchange, int fd, const char *delimiter, size_t delimiter_length,
                  struct error *err)
{
    auto_close int source = fd;
    if (exchange_is_over(exchange))
        return 0;
    if (exchange->pump || exchange->finished || delimiter_length > EXCHANGE_MAX_DELIMITER)
        return error_set(err, EINVAL, "the stream is busy or finished, or the delimiter is too long");
    struct pump *pump = allocate_zeroed(sizeof *pump);
    int status = source < 0 ? UV_EMFILE : uv_poll_init(exchange->loop, &pump->poll, source);
    if (status < 0) {
        free(pump);
        return error_set(err, -status, "cannot watch the stream's source: %s", uv_strerror(status));
    }
    pump->poll.data = pump;
    pump->exchange = exchange;
    pump->fd = take_fd(&source);
    pump->delimiter_length = delimiter_length;
    memcpy(pump->delimiter, delimiter, delimiter_length);
    exchange->pump = pump;
    exchange->state.pumping = true;
    pump_continue(exchange);
    return 0;
}
