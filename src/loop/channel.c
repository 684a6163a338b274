#include "loop/channel.h"

#include <sys/socket.h>

enum { MESSAGE_MAX_BYTES = 128 * 1024 * 1024, MESSAGES_PER_TURN = 64 };

struct outgoing {
    struct outgoing *next;
    struct message message;
};

struct channel {
    uv_poll_t poll;
    int socket;
    channel_receiver *receive; /* NULL once nothing more will be received */
    void *data;
    struct message incoming;
    struct outgoing *queue;
    struct outgoing **queue_end;
    int events;
};

static void on_event(uv_poll_t *poll, int status, int events);

static void drop_first(struct channel *channel)
{
    struct outgoing *first = channel->queue;
    channel->queue = first->next;
    if (!channel->queue)
        channel->queue_end = &channel->queue;
    message_free(&first->message);
    free(first);
}

static void flush(struct channel *channel)
{
    while (channel->queue) {
        enum transfer transfer = message_write(channel->socket, &channel->queue->message);
        if (transfer == TRANSFER_PARTIAL)
            break;
        /* What the peer said before can still be read, and the end of it then tells the receiver. */
        if (transfer == TRANSFER_FAILED)
            shutdown(channel->socket, SHUT_RDWR);
        drop_first(channel);
    }
    int events = UV_READABLE | (channel->queue ? UV_WRITABLE : 0);
    if (channel->receive && events != channel->events)
        uv_poll_start(&channel->poll, events, on_event);
    channel->events = events;
}

static bool receive_one(struct channel *channel)
{
    channel_receiver *receive = channel->receive;
    enum transfer transfer = message_read(channel->socket, &channel->incoming, MESSAGE_MAX_BYTES);
    if (transfer == TRANSFER_FAILED) {
        int cause = errno;
        channel->receive = NULL;
        uv_poll_stop(&channel->poll);
        errno = cause;
        receive(channel->data, NULL);
    } else if (transfer == TRANSFER_DONE) {
        receive(channel->data, &channel->incoming);
        message_free(&channel->incoming);
    }
    return transfer == TRANSFER_DONE;
}

static void on_event(uv_poll_t *poll, int status, int events)
{
    (void)events;
    struct channel *channel = poll->data;
    /* libuv stops watching after an error, but unread messages may remain. */
    if (status < 0)
        channel->events = 0;
    flush(channel);
    for (int i = 0; i < MESSAGES_PER_TURN && channel->receive && receive_one(channel); i++)
        ;
}

struct channel *channel_open(uv_loop_t *loop, int socket, channel_receiver *receive, void *data)
{
    struct channel *channel = allocate_zeroed(sizeof *channel);
    int failure = uv_poll_init(loop, &channel->poll, socket);
    if (failure) {
        close_fd(&socket);
        free(channel);
        errno = -failure;
        return NULL;
    }
    channel->poll.data = channel;
    channel->socket = socket;
    channel->receive = receive;
    channel->data = data;
    channel->queue_end = &channel->queue;
    flush(channel);
    return channel;
}

void channel_send(struct channel *channel, struct message message)
{
    struct outgoing *outgoing = allocate_zeroed(sizeof *outgoing);
    outgoing->message = message;
    *channel->queue_end = outgoing;
    channel->queue_end = &outgoing->next;
    flush(channel);
}

static void on_closed(uv_handle_t *handle)
{
    struct channel *channel = handle->data;
    message_free(&channel->incoming);
    free(channel);
}

void channel_close(struct channel **channel)
{
    struct channel *closing = *channel;
    if (!closing)
        return;
    *channel = NULL;
    closing->receive = NULL;
    uv_close((uv_handle_t *)&closing->poll, on_closed);
    close_fd(&closing->socket);
    while (closing->queue)
        drop_first(closing);
}
