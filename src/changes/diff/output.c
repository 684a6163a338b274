#include "changes/diff/output.h"

#include <fcntl.h>
#include <poll.h>

#include "base/message.h"

enum { MAX_AHEAD_BYTES = 32 * 1024 * 1024 };

static struct {
    int pipe;
    struct buffer held;
    size_t sent;
    bool has_waited;
} output = {.pipe = -1};

/* Sends what the pipe takes, and waits while more than `max_left` bytes are left. */
static int send_held(size_t max_left, void (*before_waiting)(void))
{
    while (output.sent < output.held.length) {
        ssize_t count = write(output.pipe, output.held.data + output.sent, output.held.length - output.sent);
        if (count >= 0) {
            output.sent += (size_t)count;
            continue;
        }
        if (errno != EAGAIN)
            return -1;
        if (output.held.length - output.sent <= max_left)
            break;
        if (before_waiting)
            before_waiting();
        poll(&(struct pollfd){.fd = output.pipe, .events = POLLOUT}, 1, -1);
    }
    if (output.sent > output.held.length / 2) {
        buffer_drop_front(&output.held, output.sent);
        output.sent = 0;
    }
    return 0;
}

static void tell_of_waiting(void)
{
    if (output.has_waited)
        return;
    output.has_waited = true;
    struct message message = message_new("progress");
    message_add_text(&message, "phase", "waiting");
    message_send(STDIN_FILENO, message);
}

static ssize_t write_ahead(void *cookie, const char *bytes, size_t length)
{
    (void)cookie;
    buffer_append(&output.held, bytes, length);
    return output.held.failed || send_held(MAX_AHEAD_BYTES, tell_of_waiting) < 0 ? 0 : (ssize_t)length;
}

FILE *output_open(int pipe)
{
    static char held[64 * 1024];
    output.pipe = pipe;
    FILE *out = fcntl(pipe, F_SETFL, O_NONBLOCK) < 0
                    ? NULL
                    : fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_ahead});
    if (out)
        setvbuf(out, held, _IOFBF, sizeof held);
    return out;
}

int output_finish(void)
{
    int result = send_held(0, NULL);
    close_fd(&output.pipe);
    return result;
}
