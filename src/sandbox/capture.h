/* The beginning and the end of a stream of any length, in bounded memory. Zero it, then set `limit`. */
#pragma once
#include <stdint.h>

#include "base/buffer.h"

struct capture {
    size_t limit; /* of head and tail together */
    uint64_t total;
    struct buffer head;
    struct buffer tail; /* longer than its share until `capture_finish` */
};

void capture_add(struct capture *capture, const char *data, size_t length);
void capture_finish(struct capture *capture);
void capture_free(struct capture *capture);
