/* Release by scope. Everything is built with -fexceptions, so these also run when a Lua error unwinds. */
#pragma once
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define MUST_CHECK __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define auto_close __attribute__((cleanup(close_fd)))
#define auto_free __attribute__((cleanup(free_pointer)))

/* Closes `*fd` if it is open and marks it closed. Keeps errno, so a caller can still report its failure. */
static inline void close_fd(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

static inline void free_pointer(void *pointer)
{
    free(*(void **)pointer);
}

/* Moves a descriptor out of the variable that owned it. */
static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

/* For small records only. A size that someone else chose goes through a buffer, which can fail. */
static inline void *allocate_zeroed(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        abort();
    return memory;
}
