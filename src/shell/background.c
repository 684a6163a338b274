#include "shell/background.h"

#include <fcntl.h>
#include <string.h>

#include "shell/bash.h"
#include "shell/drain.h"
#include "shell/host.h"

struct run {
    struct run *next;
    uint64_t id;
    pid_t pid;
    struct drain *output;
    bool is_stopped;
};

static struct run *running;

static int file_of_field(const struct message *request, const char *name)
{
    const char *text = message_text(request, name);
    return memory_file(text, strlen(text));
}

static pid_t start_shell(const struct message *request, int output, struct error *err)
{
    auto_close int script = file_of_field(request, "script");
    auto_close int code = script < 0 ? -1 : file_of_field(request, "code");
    return code < 0 ? error_errno(err, "store the run's code") : bash_start(script, output, code, err);
}

static int begin_run(const struct message *request, uint64_t id, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "make the run's pipe");
    auto_close int reader = ends[0];
    auto_close int writer = ends[1];
    struct log log;
    auto_close int log_file = log_open(&log) < 0 ? -1 : log.file;
    auto_close int log_for_host = log_file < 0 ? -1 : fcntl(log_file, F_DUPFD_CLOEXEC, 0);
    if (log_for_host < 0 || fcntl(reader, F_SETFL, O_NONBLOCK) < 0)
        return error_errno(err, "make the run's log");
    pid_t pid = start_shell(request, writer, err);
    if (pid < 0)
        return -1;

    struct run *run = allocate_zeroed(sizeof *run);
    *run =
        (struct run){.next = running, .id = id, .pid = pid, .output = allocate_zeroed(sizeof *run->output)};
    running = run;
    log.file = take_fd(&log_file);
    drain_start(run->output, take_fd(&reader), log);
    struct message started = host_message("started", id);
    message_add_fd(&started, take_fd(&log_for_host));
    host_send(started);
    return 0;
}

void background_run(const struct message *request)
{
    struct error err;
    uint64_t id = message_number(request, "id");
    if (begin_run(request, id, &err) < 0)
        host_send_failed(id, &err);
}

void background_note_stop(pid_t pid)
{
    for (struct run *run = running; run; run = run->next)
        run->is_stopped |= run->pid == pid;
}

void background_child_ended(pid_t child, int wait_status)
{
    struct run **link = &running;
    while (*link && (*link)->pid != child)
        link = &(*link)->next;
    auto_free struct run *run = *link;
    if (!run)
        return;
    *link = run->next;
    /* Whoever sees that the run has finished must find all of its output in the log. */
    drain_catch_up(run->output);
    drain_abandon(run->output);
    if (run->is_stopped)
        host_send(host_message("stopped", run->id));
    else
        host_send_exited(run->id, exit_code_of(wait_status));
}
