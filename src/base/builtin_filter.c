#include "base/builtin_filter.h"

#include <signal.h>
#include <string.h>

#include "base/process.h"

static const struct builtin_filter *loaded;

/* It may allocate, because the calls that malloc makes are on every list. */
static void report_refused_call(int signal, siginfo_t *info, void *context)
{
    (void)signal, (void)context;
    const char *name = loaded->call_names;
    for (int number = 0; number < info->si_syscall && strchr(name, ' '); number++)
        name = strchr(name, ' ') + 1;
    struct error err;
    error_format(&err, ENOSYS, "a worker was stopped at the system call '%.*s', which %s does not allow",
                 (int)strcspn(name, " "), name, loaded->source);
    message_send(STDIN_FILENO, message_from_error(&err));
    _exit(EXIT_FAILURE);
}

int builtin_filter_confine_worker(const struct builtin_filter *allow_list, struct error *err)
{
    loaded = allow_list;
    struct sigaction action = {.sa_sigaction = report_refused_call, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSYS, &action, NULL) < 0)
        return error_errno(err, "catch refused system calls");
    return process_load_program(allow_list->program, allow_list->length, err);
}
