/* The event loop of a session's PID 1. */
#pragma once
#include <stdint.h>
#include <sys/epoll.h>

#include "base/cleanup.h"

/* Must stay at one address while it waits for events. */
struct watch {
    int fd; /* owned, or -1 */
    void (*ready)(void *data);
    void *data;
    uint32_t events;
};

MUST_CHECK int watch_setup(void);

/* With no events, not even a hang-up is reported. Does nothing once the watch is closed. */
void watch_for(struct watch *watch, uint32_t events);
void watch_close(struct watch *watch);

/* Waits for one event and handles it. A handler may close or free any watch. */
void watch_dispatch(void);
