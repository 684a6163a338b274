#include "shell/watch.h"

static int poller = -1;

int watch_setup(void)
{
    poller = epoll_create1(EPOLL_CLOEXEC);
    return poller < 0 ? -1 : 0;
}

void watch_for(struct watch *watch, uint32_t events)
{
    if (watch->fd < 0 || watch->events == events)
        return;
    int change = watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
    struct epoll_event event = {.events = events, .data.ptr = watch};
    /* A lost watch would hang a run for ever. The end of the session is at least reported. */
    if (epoll_ctl(poller, events ? change : EPOLL_CTL_DEL, watch->fd, &event) < 0)
        _exit(EXIT_FAILURE);
    watch->events = events;
}

void watch_close(struct watch *watch)
{
    watch_for(watch, 0);
    close_fd(&watch->fd);
}

void watch_dispatch(void)
{
    /* One at a time, so that no event in hand can point at a watch that was just freed. */
    struct epoll_event event;
    if (epoll_wait(poller, &event, 1, -1) != 1)
        return;
    const struct watch *watch = event.data.ptr;
    watch->ready(watch->data);
}
