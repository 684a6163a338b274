#include "changes/progress.h"

#include <time.h>

#include "base/message.h"

enum { INTERVAL_MS = 100 };

void progress_tell(const char *phase, size_t done, size_t total)
{
    static int64_t due_ms;
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    int64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000;
    if (now_ms < due_ms)
        return;
    due_ms = now_ms + INTERVAL_MS;
    struct message message = message_new("progress");
    message_add_text(&message, "phase", phase);
    message_add_number(&message, "done", done);
    message_add_number(&message, "total", total);
    message_send(STDIN_FILENO, message);
}
