#include "workspace/live/spool.h"

#include <string.h>

#include "base/io.h"

static void write_out(struct spool *spool, const void *data, size_t length)
{
    if (!spool->failure && write_all(spool->fd, data, length) < 0)
        spool->failure = errno;
}

static void flush(struct spool *spool)
{
    write_out(spool, spool->bytes, spool->waiting);
    spool->waiting = 0;
}

void spool_add(struct spool *spool, const void *data, size_t length)
{
    spool->size += length;
    if (spool->size > spool->limit)
        spool->failure = EFBIG;
    if (length > sizeof spool->bytes - spool->waiting)
        flush(spool);
    if (length > sizeof spool->bytes) {
        write_out(spool, data, length);
    } else if (length > 0) {
        memcpy(spool->bytes + spool->waiting, data, length);
        spool->waiting += length;
    }
}

void spool_add_text(struct spool *spool, const char *text)
{
    spool_add(spool, text, strlen(text));
}

int spool_check(const struct spool *spool)
{
    if (!spool->failure)
        return 0;
    errno = spool->failure;
    return -1;
}

int spool_finish(struct spool *spool)
{
    flush(spool);
    return spool_check(spool);
}
