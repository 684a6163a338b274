/* airlock-local: stands in for the spawner, init and the file worker in the mode `local`. It owns a temporary
 * directory and the program's processes, and removes both when the host's socket closes for any reason.
 *
 * On standard input it says "ready", with the "path" of its directory and descriptors of that, of the
 * writable space within it and of the bridge's listener. It then takes one "run", as init does but with
 * resource limits, and "kill". Once no process is left it says "ended", or "failed" if the command could not
 * start. Standard output is a socket for the calls of workspace/calls.h. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "local/program.h"
#include "sandbox/privilege.h"
#include "workspace/calls.h"
#include "workspace/tree.h"

#define PARENT_DIRECTORY "/var/tmp"
#define DIRECTORY_TEMPLATE PARENT_DIRECTORY "/airlock-local-XXXXXX"

enum { CONTROL = STDIN_FILENO, FILES = STDOUT_FILENO, REQUEST_MAX_BYTES = 64 * 1024 * 1024 };

struct keeper {
    char path[sizeof DIRECTORY_TEMPLATE];
    int space;
    int signals;
    int deadline;
    pid_t program; /* 0 unless it is running */
};

static int listen_in(const struct keeper *keeper)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/bridge.sock", keeper->path);
    auto_close int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, SOMAXCONN) < 0)
        return -1;
    return take_fd(&fd);
}

static int prepare(struct keeper *keeper, struct error *err)
{
    sigset_t watched;
    sigemptyset(&watched);
    sigaddset(&watched, SIGCHLD);
    sigaddset(&watched, SIGTERM);
    keeper->signals = signalfd(-1, &watched, SFD_CLOEXEC);
    keeper->deadline = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    if (keeper->signals < 0 || keeper->deadline < 0 || sigprocmask(SIG_BLOCK, &watched, NULL) < 0 ||
        prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return error_errno(err, "prepare to watch a program");

    auto_close int directory = open(keeper->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0 || mkdirat(directory, "space", S_IRWXU) < 0)
        return error_errno(err, "prepare '%s'", keeper->path);
    keeper->space = openat(directory, "space", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct message ready = message_new("ready");
    message_add_text(&ready, "path", keeper->path);
    message_add_fd(&ready, take_fd(&directory));
    message_add_fd(&ready, fcntl(keeper->space, F_DUPFD_CLOEXEC, 0));
    message_add_fd(&ready, listen_in(keeper));
    return message_send(CONTROL, ready) < 0 ? error_errno(err, "prepare '%s'", keeper->path) : 0;
}

static uint64_t microseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * 1000000 + (uint64_t)time.tv_usec;
}

/* `how` is a field of "ended", and `value` its value. */
static int finish(struct keeper *keeper, const char *how, uint64_t value)
{
    program_end_all(keeper->program);
    keeper->program = 0;
    struct rusage usage = {0};
    getrusage(RUSAGE_CHILDREN, &usage);
    struct message ended = message_new("ended");
    message_add_number(&ended, how, value);
    message_add_number(&ended, "cpu_us", microseconds(usage.ru_utime) + microseconds(usage.ru_stime));
    message_add_number(&ended, "peak_memory_bytes", (uint64_t)usage.ru_maxrss * 1024);
    return message_send(CONTROL, ended);
}

static int take_signal(struct keeper *keeper)
{
    struct signalfd_siginfo signal;
    if (read(keeper->signals, &signal, sizeof signal) < 0 || signal.ssi_signo != SIGCHLD)
        return -1;
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        if (pid == keeper->program)
            return WIFEXITED(status) ? finish(keeper, "exit_code", WEXITSTATUS(status))
                                     : finish(keeper, "signal", WTERMSIG(status));
    return 0;
}

static int take_order(struct keeper *keeper)
{
    auto_message struct message order = {0};
    if (message_read(CONTROL, &order, REQUEST_MAX_BYTES) != TRANSFER_DONE)
        return -1;
    if (!message_is(&order, "run"))
        return finish(keeper, "killed", 1);

    uint64_t timeout_ms = message_number(&order, "timeout_ms");
    struct itimerspec timeout = {
        .it_value = {(time_t)(timeout_ms / 1000), (long)(timeout_ms % 1000) * 1000000}};
    if (timerfd_settime(keeper->deadline, 0, &timeout, NULL) < 0)
        return -1;
    struct error err;
    pid_t program = program_start(&order, &err);
    keeper->program = program < 0 ? 0 : program;
    return program < 0 ? message_send(CONTROL, message_from_error(&err)) : 0;
}

static int take_file_call(const struct keeper *keeper)
{
    auto_message struct message request = {0};
    if (message_read(FILES, &request, REQUEST_MAX_BYTES) != TRANSFER_DONE)
        return -1;
    return message_send(FILES, workspace_answer(keeper->space, &request));
}

static int take_event(struct keeper *keeper)
{
    struct pollfd watched[] = {{.fd = keeper->signals, .events = POLLIN},
                               {.fd = keeper->program ? keeper->deadline : -1, .events = POLLIN},
                               {.fd = CONTROL, .events = POLLIN},
                               {.fd = FILES, .events = POLLIN}};
    if (poll(watched, COUNT_OF(watched), -1) < 0)
        return errno == EINTR ? 0 : -1;
    if (watched[0].revents)
        return take_signal(keeper);
    if (watched[1].revents)
        return finish(keeper, "timed_out", 1);
    return watched[2].revents ? take_order(keeper) : take_file_call(keeper);
}

static int remove_directory(const struct keeper *keeper)
{
    auto_close int parent = open(PARENT_DIRECTORY, O_PATH | O_DIRECTORY | O_CLOEXEC);
    const char *name = keeper->path + sizeof PARENT_DIRECTORY;
    return parent < 0 || tree_clear(parent, name) < 0 ? -1 : unlinkat(parent, name, AT_REMOVEDIR);
}

int main(void)
{
    struct keeper keeper = {.path = DIRECTORY_TEMPLATE};
    struct error err;
    umask(022);
    if (signal(SIGPIPE, SIG_IGN) == SIG_ERR || privilege_drop((uid_t)-1, (gid_t)-1, &err) < 0)
        return EXIT_FAILURE;
    if (!mkdtemp(keeper.path)) {
        error_format_errno(&err, "create a directory in " PARENT_DIRECTORY);
        message_send(CONTROL, message_from_error(&err));
        return EXIT_FAILURE;
    }
    if (prepare(&keeper, &err) < 0)
        message_send(CONTROL, message_from_error(&err));
    else
        while (take_event(&keeper) == 0)
            continue;
    program_end_all(keeper.program);
    return remove_directory(&keeper) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
