#include "local/keeper.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

#include "workspace/calls.h"

enum { REQUEST_MAX_BYTES = 64 * 1024 * 1024 };

int keeper_prepare(struct keeper *keeper, struct error *err)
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
    return 0;
}

/* `how` is a field of "ended", and `value` its value. */
static int finish(struct keeper *keeper, const char *how, uint64_t value)
{
    program_end_all(keeper->program);
    keeper->program = 0;
    struct message ended = message_new("ended");
    message_add_number(&ended, how, value);
    keeper->add_usage(&ended);
    return message_send(keeper->control, ended);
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
    if (message_read(keeper->control, &order, REQUEST_MAX_BYTES) != TRANSFER_DONE)
        return -1;
    if (message_is(&order, "usage")) {
        struct message usage = message_new("usage");
        keeper->add_usage(&usage);
        return message_send(keeper->control, usage);
    }
    if (!message_is(&order, "run"))
        return finish(keeper, "killed", 1);

    uint64_t timeout_ms = message_number(&order, "timeout_ms");
    struct itimerspec timeout = {
        .it_value = {(time_t)(timeout_ms / 1000), (long)(timeout_ms % 1000) * 1000000}};
    if (timerfd_settime(keeper->deadline, 0, &timeout, NULL) < 0)
        return -1;
    struct error err;
    pid_t program = program_start(&order, keeper->confine, &err);
    keeper->program = program < 0 ? 0 : program;
    return program < 0 ? message_send(keeper->control, message_from_error(&err)) : 0;
}

static int take_file_call(const struct keeper *keeper)
{
    auto_message struct message request = {0};
    if (message_read(keeper->files, &request, REQUEST_MAX_BYTES) != TRANSFER_DONE)
        return -1;
    return message_send(keeper->files, workspace_answer(keeper->space, &request));
}

static int take_event(struct keeper *keeper)
{
    struct pollfd watched[] = {{.fd = keeper->signals, .events = POLLIN},
                               {.fd = keeper->program ? keeper->deadline : -1, .events = POLLIN},
                               {.fd = keeper->control, .events = POLLIN},
                               {.fd = keeper->files, .events = POLLIN}};
    if (poll(watched, COUNT_OF(watched), -1) < 0)
        return errno == EINTR ? 0 : -1;
    if (watched[0].revents)
        return take_signal(keeper);
    if (watched[1].revents)
        return finish(keeper, "timed_out", 1);
    return watched[2].revents ? take_order(keeper) : take_file_call(keeper);
}

void keeper_serve(struct keeper *keeper)
{
    while (take_event(keeper) == 0)
        continue;
    program_end_all(keeper->program);
}
