#include "shell/host.h"

#include <fcntl.h>
#include <poll.h>

#include "shell/watch.h"

enum { MESSAGE_MAX_BYTES = 128 * 1024 * 1024 };

struct outgoing {
    struct outgoing *next;
    struct message message;
};

static struct {
    struct watch socket;
    void (*receive)(struct message *message);
    struct message incoming;
    struct outgoing *queue;
    bool is_paused;
} host;

static void flush(void)
{
    while (host.queue) {
        struct outgoing *first = host.queue;
        enum transfer transfer = message_write(host.socket.fd, &first->message);
        if (transfer == TRANSFER_FAILED)
            _exit(EXIT_FAILURE);
        if (transfer == TRANSFER_PARTIAL)
            break;
        host.queue = first->next;
        message_free(&first->message);
        free(first);
    }
    watch_for(&host.socket, EPOLLRDHUP | (host.is_paused ? 0 : EPOLLIN) | (host.queue ? EPOLLOUT : 0));
}

static bool has_hung_up(void)
{
    return poll(&(struct pollfd){.fd = host.socket.fd, .events = POLLRDHUP}, 1, 0) > 0;
}

static void on_event(void *unused)
{
    (void)unused;
    if (has_hung_up())
        _exit(EXIT_SUCCESS);
    flush();
    if (host.is_paused)
        return;
    enum transfer transfer = message_read(host.socket.fd, &host.incoming, MESSAGE_MAX_BYTES);
    if (transfer == TRANSFER_FAILED)
        _exit(EXIT_FAILURE);
    if (transfer == TRANSFER_DONE) {
        host.receive(&host.incoming);
        message_free(&host.incoming);
    }
}

void host_listen(void (*receive)(struct message *message))
{
    if (fcntl(STDIN_FILENO, F_SETFL, O_NONBLOCK) < 0)
        _exit(EXIT_FAILURE);
    host.socket = (struct watch){.fd = STDIN_FILENO, .ready = on_event};
    host.receive = receive;
    flush();
}

void host_pause(bool is_paused)
{
    host.is_paused = is_paused;
    flush();
}

struct message host_message(const char *type, uint64_t id)
{
    struct message message = message_new(type);
    message_add_number(&message, "id", id);
    return message;
}

void host_send(struct message message)
{
    struct outgoing **end = &host.queue;
    while (*end)
        end = &(*end)->next;
    *end = allocate_zeroed(sizeof **end);
    (*end)->message = message;
    flush();
}

void host_send_exited(uint64_t id, unsigned code)
{
    struct message message = host_message("exited", id);
    message_add_number(&message, "code", code);
    host_send(message);
}

void host_send_failed(uint64_t id, const struct error *err)
{
    struct message message = host_message("failed", id);
    message_add_text(&message, "text", err->text);
    host_send(message);
}
