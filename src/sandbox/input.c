#include "sandbox/input.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>

#include "base/io.h"

/* A thread of its own, because a shared descriptor must not be made non-blocking and may never end. */
static void *forward_in_thread(void *data)
{
    auto_free int *pipe_end = data;
    /* A failure means that the program stopped reading, which is its right. */
    int result = copy_all(STDIN_FILENO, *pipe_end);
    (void)result;
    close_fd(pipe_end);
    return NULL;
}

int input_open(bool forward, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "create a pipe");
    auto_close int reading = ends[0];
    auto_close int writing = ends[1];
    if (fchmod(reading, 0644) < 0)
        return error_errno(err, "let the program open /dev/stdin");
    if (!forward)
        return take_fd(&reading);

    int *pipe_end = allocate_zeroed(sizeof *pipe_end);
    *pipe_end = writing;
    pthread_t thread;
    errno = pthread_create(&thread, NULL, forward_in_thread, pipe_end);
    if (errno) {
        free(pipe_end);
        return error_errno(err, "forward standard input");
    }
    take_fd(&writing);
    pthread_detach(thread);
    return take_fd(&reading);
}
