#include "loop/child.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>

#include "loop/installation.h"

/* posix_spawn, unlike uv_spawn, does not copy the host's page tables, so its cost is small and constant. */
pid_t child_start(const char *executable, char *const arguments[], int socket, struct error *err)
{
    sigset_t none;
    sigset_t all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    pid_t pid = -1;
    int failure = ENOMEM;
    if (posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO) == 0 &&
        posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_RDWR, 0) == 0 &&
        posix_spawn_file_actions_adddup2(&actions, installation_fd, INHERITED_INSTALLATION_FD) == 0)
        failure = posix_spawn(&pid, executable, &actions, &attributes, arguments, (char *[]){NULL});
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    errno = failure;
    return failure ? error_errno(err, "start %s", executable) : pid;
}
