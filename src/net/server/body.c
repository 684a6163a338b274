#include "net/server/body.h"

#include "base/io.h"
#include "net/server/exchange.h"
#include "net/server/private.h"

bool body_receive(struct exchange *exchange, const char *data, size_t count)
{
    if (exchange->responding) {
        if (count > exchange->drain_bytes)
            return false;
        exchange->drain_bytes -= count;
        return true;
    }
    buffer_append(&exchange->inbox, data, count);
    if (exchange->inbox.failed)
        return false;
    if (exchange->inbox.length >= EXCHANGE_WINDOW)
        exchange_suspend(exchange);
    exchange_notify(exchange);
    return true;
}

static void read_more(struct exchange *exchange)
{
    if (!exchange->state.body_complete && exchange->inbox.length < EXCHANGE_WINDOW)
        exchange_resume(exchange);
}

const struct buffer *exchange_inbox(struct exchange *exchange)
{
    if (!exchange->body_wanted && !exchange->responding) {
        exchange->body_wanted = true;
        read_more(exchange);
    }
    return &exchange->inbox;
}

void exchange_consume(struct exchange *exchange, size_t count)
{
    buffer_drop_front(&exchange->inbox, count);
    read_more(exchange);
}

struct save {
    uv_work_t work;
    struct buffer bytes;
    int fd;
    int error;
    void (*done)(void *data, int error);
    void *data;
};

static void save_bytes(uv_work_t *work)
{
    struct save *save = work->data;
    if (save->bytes.failed)
        save->error = ENOMEM;
    else if (write_all(save->fd, save->bytes.data, save->bytes.length) < 0)
        save->error = errno;
    close_fd(&save->fd);
}

static void on_saved(uv_work_t *work, int status)
{
    (void)status;
    struct save *save = work->data;
    buffer_free(&save->bytes);
    save->done(save->data, save->error);
    free(save);
}

void exchange_save(struct exchange *exchange, size_t count, int fd, void (*done)(void *data, int error),
                   void *data)
{
    struct save *save = allocate_zeroed(sizeof *save);
    *save = (struct save){.work.data = save, .fd = fd, .done = done, .data = data};
    buffer_append(&save->bytes, exchange->inbox.data, count);
    exchange_consume(exchange, count);
    uv_queue_work(exchange->loop, &save->work, save_bytes, on_saved);
}
