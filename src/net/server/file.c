#include "net/server/file.h"

#include "net/server/exchange.h"
#include "net/server/private.h"

struct file_source {
    uv_work_t work;
    uv_loop_t *loop;
    struct exchange *exchange; /* NULL once stopped */
    bool reading;
    int fd;
    uint64_t offset;
    uint64_t remaining;
    ssize_t count;
    size_t block_size;
    char block[];
};

static void close_file(uv_work_t *work)
{
    struct file_source *file = work->data;
    close_fd(&file->fd);
}

static void on_closed(uv_work_t *work, int status)
{
    (void)status;
    free(work->data);
}

void file_source_discard(struct file_source *file)
{
    uv_queue_work(file->loop, &file->work, close_file, on_closed);
}

void file_source_stop(struct exchange *exchange)
{
    struct file_source *file = exchange->file;
    if (!file)
        return;
    exchange->file = NULL;
    file->exchange = NULL;
    if (!file->reading)
        file_source_discard(file);
}

static void read_block(uv_work_t *work)
{
    struct file_source *file = work->data;
    size_t wanted = file->remaining < file->block_size ? file->remaining : file->block_size;
    file->count = TEMP_FAILURE_RETRY(pread(file->fd, file->block, wanted, (off_t)file->offset));
}

static void on_block(uv_work_t *work, int status)
{
    (void)status;
    struct file_source *file = work->data;
    file->reading = false;
    if (!file->exchange) {
        file_source_discard(file);
    } else if (file->count <= 0) {
        exchange_abort(file->exchange);
    } else {
        file->offset += (uint64_t)file->count;
        file->remaining -= (uint64_t)file->count;
        exchange_write(file->exchange, file->block, (size_t)file->count);
        file_source_continue(file->exchange);
    }
}

void file_source_continue(struct exchange *exchange)
{
    struct file_source *file = exchange->file;
    if (!file || file->reading)
        return;
    if (file->remaining == 0 || exchange_is_over(exchange)) {
        file_source_stop(exchange);
    } else if (!exchange->state.congested) {
        file->reading = true;
        uv_queue_work(file->loop, &file->work, read_block, on_block);
    }
}

struct file_source *file_source_new(uv_loop_t *loop, int fd, uint64_t offset, uint64_t length)
{
    size_t block_size = length < EXCHANGE_WINDOW ? length : EXCHANGE_WINDOW;
    struct file_source *file = allocate_zeroed(sizeof *file + block_size);
    *file = (struct file_source){.work.data = file,
                                 .loop = loop,
                                 .fd = fd,
                                 .offset = offset,
                                 .remaining = length,
                                 .block_size = block_size};
    return file;
}

void file_source_start(struct exchange *exchange, struct file_source *file)
{
    file->exchange = exchange;
    exchange->file = file;
    file_source_continue(exchange);
}
