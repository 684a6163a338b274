#include "shell/report.h"

#include <string.h>
#include <sys/param.h>

#include "shell/drain.h"

enum { CHUNK_BYTES = 16 * 1024, GATHER_US = 100 };

static void handle_record(struct report *report)
{
    auto_buffer struct buffer record = report->record;
    report->record = (struct buffer){0};
    if (record.failed)
        report->on_state(NULL, 0);
    else if (record.data[0] == '#')
        report->on_state(record.data, record.length - 1);
    else if (record.data[0] == '?')
        report->on_status((uint8_t)strtoul(record.data + 1, NULL, 10));
}

static size_t read_chunk(struct report *report)
{
    char chunk[CHUNK_BYTES];
    ssize_t count = read(report->pipe.fd, chunk, sizeof chunk);
    for (ssize_t at = 0; at < count;) {
        const char *end = memchr(chunk + at, '\0', (size_t)(count - at));
        ssize_t next = end ? end + 1 - chunk : count;
        buffer_append(&report->record, chunk + at, (size_t)(next - at));
        if (report->record.length > STATE_MAX_BYTES)
            report->record.failed = true;
        if (end)
            handle_record(report);
        at = next;
    }
    return count > 0 ? (size_t)count : 0;
}

/* Bash writes its state a line at a time. Waking for each would take longer than the writing does. */
static void on_readable(void *data)
{
    struct report *report = data;
    if (read_chunk(report) < CHUNK_BYTES && report->record.length > 0)
        usleep(GATHER_US);
}

static void forget_pipe(struct report *report)
{
    watch_close(&report->pipe);
    buffer_free(&report->record);
}

void report_listen(struct report *report, int pipe)
{
    forget_pipe(report);
    report->pipe = (struct watch){.fd = pipe, .ready = on_readable, .data = report};
    watch_for(&report->pipe, EPOLLIN);
}

void report_close(struct report *report)
{
    for (size_t left = pipe_unread_bytes(report->pipe.fd), taken; left > 0 && (taken = read_chunk(report));)
        left -= MIN(left, taken);
    forget_pipe(report);
}
