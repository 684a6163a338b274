#include "loop/child.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/process.h"
#include "loop/installation.h"

/* Until its exec the child runs in the host's memory, beside the host. So this outlives the call, and the
 * child makes only calls that keep no state and that are known to succeed. */
struct launch {
    struct launch *next;
    pid_t is_in_use; /* the kernel clears it once the child has left this memory */
    int socket;
    int nothing;
    char executable[PATH_MAX];
    char name[64];
    _Alignas(16) char stack[16 * 1024];
};

static struct launch *take_launch(void)
{
    static struct launch *all;
    struct launch *launch = all;
    while (launch && __atomic_load_n(&launch->is_in_use, __ATOMIC_ACQUIRE))
        launch = launch->next;
    if (!launch && (launch = malloc(sizeof *launch))) {
        launch->next = all;
        all = launch;
    }
    return launch;
}

__attribute__((no_sanitize_address)) static int become_child(void *data)
{
    struct launch *launch = data;
    /* The kernel's own form, in which all zeros is the default action. The host's handlers must not run here.
     */
    const uint64_t zeros[4] = {0};
    for (int number = 1; number < NSIG; number++)
        if (number != SIGKILL && number != SIGSTOP)
            syscall(SYS_rt_sigaction, number, zeros, NULL, sizeof zeros[0]);
    syscall(SYS_setsid);
    syscall(SYS_dup3, launch->socket, STDIN_FILENO, 0);
    syscall(SYS_dup3, launch->nothing, STDOUT_FILENO, 0);
    if (installation_fd == INHERITED_INSTALLATION_FD)
        syscall(SYS_fcntl, installation_fd, F_SETFD, 0);
    else
        syscall(SYS_dup3, installation_fd, INHERITED_INSTALLATION_FD, 0);
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, zeros, NULL, sizeof zeros[0]);
    syscall(SYS_execve, launch->executable, (char *[]){launch->name, NULL}, (char *[]){NULL});
    return EXIT_FAILURE;
}

/* fork would copy the host's page tables, and posix_spawn would wait until the child has had its turn on a
 * core. */
static pid_t start(const char *executable, const char *name, int socket, struct error *err)
{
    auto_close int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    struct launch *launch =
        nothing < 0 || faccessat(AT_FDCWD, executable, X_OK, AT_EACCESS) < 0 ? NULL : take_launch();
    if (!launch)
        return error_errno(err, "start %s", executable);
    launch->is_in_use = 1;
    launch->socket = socket;
    launch->nothing = nothing;
    snprintf(launch->executable, sizeof launch->executable, "%s", executable);
    snprintf(launch->name, sizeof launch->name, "%s", name);

    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = clone(become_child, launch->stack + sizeof launch->stack,
                      CLONE_VM | CLONE_CHILD_CLEARTID | SIGCHLD, launch, NULL, NULL, &launch->is_in_use);
    if (pid < 0) {
        launch->is_in_use = 0;
        error_format_errno(err, "start %s", executable);
    } else {
        process_start_on_other_core(pid);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pid;
}

static struct {
    const char *name;
    pid_t pid;
    int socket;
} ahead;

pid_t child_start(const char *executable, const char *name, int *socket, struct error *err)
{
    if (ahead.pid > 0 && strcmp(name, ahead.name) == 0) {
        pid_t pid = ahead.pid;
        ahead.pid = 0;
        *socket = ahead.socket;
        return pid;
    }
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_errno(err, "create a socket pair");
    auto_close int ours = ends[0];
    auto_close int theirs = ends[1];
    pid_t pid = start(executable, name, theirs, err);
    *socket = pid < 0 ? -1 : take_fd(&ours);
    return pid;
}

void child_start_ahead(const char *name)
{
    char executable[PATH_MAX];
    struct error ignored;
    ahead.name = name;
    if (snprintf(executable, sizeof executable, "%s%s", installation_path, name) < (int)sizeof executable)
        ahead.pid = child_start(executable, name, &ahead.socket, &ignored);
}
