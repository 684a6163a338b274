#include "spawner/idmap.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/io.h"

enum { CACHE_SIZE = 16 };

static void add_range(struct buffer *map, uint32_t inside, uint32_t outside, uint32_t count)
{
    char line[40];
    if (count > 0)
        buffer_append(map, line, (size_t)snprintf(line, sizeof line, "%u %u %u\n", inside, outside, count));
}

static int open_in_proc(pid_t pid, const char *file, int flags)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, file);
    return open(path, flags | O_CLOEXEC);
}

static int write_swap(pid_t pid, const char *file, uint32_t a, uint32_t b)
{
    uint32_t low = a < b ? a : b;
    uint32_t high = a < b ? b : a;
    auto_buffer struct buffer map = {0};
    add_range(&map, 0, 0, low);
    add_range(&map, low, high, 1);
    if (low != high) {
        add_range(&map, low + 1, low + 1, high - low - 1);
        add_range(&map, high, low, 1);
    }
    add_range(&map, high + 1, high + 1, UINT32_MAX - high - 1);
    auto_close int fd = map.failed ? -1 : open_in_proc(pid, file, O_WRONLY);
    return fd < 0 ? -1 : write_all(fd, map.data, map.length);
}

/* A namespace can only be made by a process that then lives in it, but it outlasts that process. */
static int make_namespace(struct ids owner, struct ids sandbox)
{
    pid_t spawner = getpid();
    pid_t holder = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | CLONE_FILES | SIGCHLD, NULL, NULL, NULL, NULL);
    if (holder < 0)
        return -1;
    if (holder == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == spawner)
            pause();
        _exit(EXIT_FAILURE);
    }
    bool mapped = write_swap(holder, "uid_map", owner.uid, sandbox.uid) == 0 &&
                  write_swap(holder, "gid_map", owner.gid, sandbox.gid) == 0;
    int namespace = mapped ? open_in_proc(holder, "ns/user", O_RDONLY) : -1;
    int cause = errno;
    kill(holder, SIGKILL);
    waitpid(holder, NULL, 0);
    errno = cause;
    return namespace;
}

int idmap_swapping(struct ids owner, struct ids sandbox)
{
    static struct entry {
        struct ids key[2];
        int namespace;
    } cache[CACHE_SIZE];
    static size_t made;

    struct entry wanted = {.key = {owner, sandbox}};
    for (size_t i = 0; i < made && i < CACHE_SIZE; i++)
        if (memcmp(cache[i].key, wanted.key, sizeof wanted.key) == 0)
            return cache[i].namespace;
    wanted.namespace = make_namespace(owner, sandbox);
    if (wanted.namespace < 0)
        return -1;
    if (made >= CACHE_SIZE)
        close_fd(&cache[made % CACHE_SIZE].namespace);
    cache[made++ % CACHE_SIZE] = wanted;
    return wanted.namespace;
}
