#include "init/init.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

#include "base/message.h"
#include "init/unlinked.h"

enum { RUN_MAX_BYTES = 8 * 1024 * 1024 };

/* Returns the values of a repeated field as a NULL-terminated list that points into the message. */
static char **collect(const struct message *request, const char *name)
{
    size_t count = 0;
    for (struct field field = {0}; message_next(request, &field);)
        count++;
    char **list = allocate_zeroed((count + 1) * sizeof *list);
    count = 0;
    for (struct field field = {0}; message_next(request, &field);)
        if (strcmp(field.name, name) == 0)
            list[count++] = (char *)field.value;
    return list;
}

/* Each descriptor first moves above all the targets, so that placing one cannot overwrite another. */
static int place_descriptors(posix_spawn_file_actions_t *actions, struct message *request)
{
    for (size_t i = 0; i < request->fd_count; i++) {
        auto_close int received = request->fds[i];
        request->fds[i] = fcntl(received, F_DUPFD_CLOEXEC, MESSAGE_MAX_FDS);
        int failure =
            request->fds[i] < 0 ? errno : posix_spawn_file_actions_adddup2(actions, request->fds[i], (int)i);
        if (failure)
            return failure;
    }
    return 0;
}

/* Returns 0 or an errno. Init starts one program, so nothing here is worth freeing. */
static int spawn(pid_t *program, char **arguments, struct message *request)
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
    int failure = place_descriptors(&actions, request);
    /* posix_spawnp searches the PATH of its caller, not the one it is given. */
    environ = collect(request, "variable");
    return failure ? failure : posix_spawnp(program, arguments[0], &actions, &attributes, arguments, environ);
}

static pid_t start_program(struct message *request, struct error *err)
{
    auto_free char **arguments = collect(request, "argument");
    if (!arguments[0])
        return error_set(err, EINVAL, "there is no command to run");
    if (chdir(message_text(request, "directory")) < 0)
        return error_errno(err, "enter '%s'", message_text(request, "directory"));

    pid_t program = -1;
    errno = spawn(&program, arguments, request);
    return errno ? error_errno(err, "run '%s'", arguments[0]) : program;
}

/* The kernel drops every other signal that the sandbox sends to its PID 1, as long as it is not blocked. */
static int watch_children(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

/* With 0, the timer never fires. */
static int start_timer(uint64_t milliseconds)
{
    struct itimerspec once = {
        .it_value = {(time_t)(milliseconds / 1000), (long)(milliseconds % 1000) * 1000000}};
    auto_close int timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    return timer < 0 || timerfd_settime(timer, 0, &once, NULL) < 0 ? -1 : take_fd(&timer);
}

/* Reaps orphans too. */
static bool has_ended(int child_signals, pid_t program, int *status)
{
    struct signalfd_siginfo signal;
    if (read(child_signals, &signal, sizeof signal) < 0)
        return false;
    for (pid_t ended; (ended = waitpid(-1, status, WNOHANG | __WALL)) > 0;)
        if (ended == program)
            return true;
    return false;
}

static int answer_measure(int channel)
{
    auto_message struct message request = {0};
    if (message_read(channel, &request, RUN_MAX_BYTES) != TRANSFER_DONE)
        return -1;
    struct message answer = message_new("unlinked");
    message_add_number(&answer, "bytes", unlinked_bytes("."));
    return message_send(channel, answer);
}

static int run(int channel, struct message *request, struct error *err)
{
    enum { HOST, CHILDREN, TIMER };
    struct pollfd watched[] = {
        [HOST] = {.fd = channel, .events = POLLIN},
        [CHILDREN] = {.fd = watch_children(), .events = POLLIN},
        [TIMER] = {.fd = start_timer(message_number(request, "timeout_ms")), .events = POLLIN},
    };
    if (watched[CHILDREN].fd < 0 || watched[TIMER].fd < 0)
        return error_errno(err, "watch the program");
    pid_t program = start_program(request, err);
    if (program < 0)
        return -1;
    message_free(request);

    while (TEMP_FAILURE_RETRY(poll(watched, COUNT_OF(watched), -1)) > 0) {
        int status;
        if (has_ended(watched[CHILDREN].fd, program, &status)) {
            struct message exited = message_new("exited");
            message_add_number(&exited, "status", (uint64_t)status);
            message_send(channel, exited);
            break;
        }
        if (watched[TIMER].revents)
            message_send(channel, message_new("timed_out"));
        if (watched[TIMER].revents || (watched[HOST].revents && answer_measure(channel) < 0))
            break;
    }
    return 0;
}

static int become(const struct message *request, struct error *err)
{
    sigset_t none;
    sigemptyset(&none);
    if (request->fd_count == 2 && dup2(request->fds[1], STDIN_FILENO) >= 0 &&
        sigprocmask(SIG_SETMASK, &none, NULL) == 0)
        fexecve(request->fds[0], (char *[]){"airlock-shell", NULL}, (char *[]){NULL});
    return error_errno(err, "start airlock-shell");
}

void init_main(int channel)
{
    struct error err;
    struct message request = {0};
    if (message_read(channel, &request, RUN_MAX_BYTES) != TRANSFER_DONE)
        _exit(EXIT_FAILURE);
    if ((message_is(&request, "become") ? become(&request, &err) : run(channel, &request, &err)) == 0)
        _exit(EXIT_SUCCESS);
    message_send(channel, message_from_error(&err));
    _exit(EXIT_FAILURE);
}
