#include "sandbox/capture.h"

static size_t tail_share(const struct capture *capture)
{
    return capture->limit - capture->limit / 2;
}

void capture_add(struct capture *capture, const char *data, size_t length)
{
    capture->total += length;
    size_t head_room = capture->limit / 2 - capture->head.length;
    size_t for_head = length < head_room ? length : head_room;
    buffer_append(&capture->head, data, for_head);
    buffer_append(&capture->tail, data + for_head, length - for_head);
    /* Trimming only at twice the share moves each byte at most once. */
    if (capture->tail.length > 2 * tail_share(capture))
        capture_finish(capture);
}

void capture_finish(struct capture *capture)
{
    if (capture->tail.length > tail_share(capture))
        buffer_drop_front(&capture->tail, capture->tail.length - tail_share(capture));
}

void capture_free(struct capture *capture)
{
    buffer_free(&capture->head);
    buffer_free(&capture->tail);
}
