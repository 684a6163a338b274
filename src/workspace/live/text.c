#include "workspace/live/text.h"

#include <string.h>

#include "workspace/live/deadline.h"

enum { CHUNK_BYTES = 64 * 1024 };

static ssize_t read_at(int fd, char *into, size_t length, off_t offset)
{
    return deadline_check() < 0 ? -1 : pread(fd, into, length, offset);
}

/* Returns the offset after `count` lines, or the end. Holes have no line breaks, and are jumped. */
static off_t skip_lines(int fd, uint64_t count)
{
    char chunk[CHUNK_BYTES];
    off_t offset = 0;
    while (count > 0) {
        offset = lseek(fd, offset, SEEK_DATA);
        if (offset < 0)
            return errno == ENXIO ? lseek(fd, 0, SEEK_END) : -1;
        ssize_t length = read_at(fd, chunk, sizeof chunk, offset);
        if (length <= 0)
            return length < 0 ? -1 : offset;
        ssize_t used = 0;
        while (used < length && count > 0)
            count -= chunk[used++] == '\n';
        offset += used;
    }
    return offset;
}

/* An ending is held back until more text shows that it is not the last, or no ending at all. */
struct selection {
    struct spool *out;
    uint64_t lines_left;
    uint64_t held_returns;
    bool held_break;
};

static void select_byte(struct selection *selection, char byte)
{
    if (selection->held_break)
        spool_add_text(selection->out, "\n");
    selection->held_break = byte == '\n';
    if (byte == '\n') {
        selection->held_returns = 0;
        selection->lines_left--;
    } else if (byte == '\r') {
        selection->held_returns++;
    } else {
        for (; selection->held_returns > 0; selection->held_returns--)
            spool_add_text(selection->out, "\r");
        spool_add(selection->out, &byte, 1);
    }
}

int text_select_lines(int fd, uint64_t first, uint64_t count, struct spool *out)
{
    struct selection selection = {.out = out, .lines_left = count};
    char chunk[CHUNK_BYTES];
    off_t offset = skip_lines(fd, first - 1);
    if (offset < 0)
        return -1;
    while (selection.lines_left > 0) {
        ssize_t length = spool_check(out) < 0 ? -1 : read_at(fd, chunk, sizeof chunk, offset);
        if (length <= 0)
            return (int)length;
        for (ssize_t i = 0; i < length && selection.lines_left > 0; i++)
            select_byte(&selection, chunk[i]);
        offset += length;
    }
    return 0;
}

static void emit(struct spool *out, const char *data, size_t length)
{
    if (out)
        spool_add(out, data, length);
}

int text_replace(int fd, const struct field *old, const struct field *new, struct spool *out, uint64_t *count)
{
    /* At least as much is read as is carried over, which keeps the whole pass linear. */
    size_t step = CHUNK_BYTES + old->length;
    auto_free char *window = malloc(old->length + step);
    size_t carried = 0;
    *count = 0;
    for (off_t offset = 0; window;) {
        ssize_t length = out && spool_check(out) < 0 ? -1 : read_at(fd, window + carried, step, offset);
        if (length <= 0) {
            emit(out, window, length == 0 ? carried : 0);
            return (int)length;
        }
        offset += length;
        const char *rest = window;
        const char *end = window + carried + length;
        for (const char *match; (match = memmem(rest, (size_t)(end - rest), old->value, old->length));) {
            emit(out, rest, (size_t)(match - rest));
            emit(out, new->value, new->length);
            rest = match + old->length;
            ++*count;
        }
        size_t left = (size_t)(end - rest);
        carried = left < old->length ? left : old->length - 1;
        emit(out, rest, left - carried);
        memmove(window, end - carried, carried);
    }
    return -1;
}
