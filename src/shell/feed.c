#include "shell/feed.h"

bool feed_flush(struct feed *feed)
{
    while (feed->sent < feed->bytes.length && !feed->bytes.failed) {
        ssize_t count = write(feed->pipe.fd, feed->bytes.data + feed->sent, feed->bytes.length - feed->sent);
        if (count < 0 && errno == EAGAIN) {
            watch_for(&feed->pipe, EPOLLOUT);
            return false;
        }
        if (count < 0)
            feed->bytes.failed = true;
        else
            feed->sent += (size_t)count;
    }
    if (feed->bytes.failed)
        feed_close(feed);
    watch_for(&feed->pipe, 0);
    feed->bytes.length = feed->sent = 0;
    return true;
}

void feed_close(struct feed *feed)
{
    watch_close(&feed->pipe);
    buffer_free(&feed->bytes);
    feed->sent = 0;
}
