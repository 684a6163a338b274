#include "init/warm.h"

#include <string.h>
#include <sys/socket.h>

#include "base/io.h"

enum { ANSWER_MAX_BYTES = 4096 };

static int ask_template(struct nested_handles *nested, struct message *request, struct error *err)
{
    auto_close int template = message_take_fd(request, request->fd_count - 2);
    struct field filter;
    if (!message_find(request, "filter", &filter))
        return error_set(err, EINVAL, "the host sent no system call filter for the template's child");
    struct message fork_request = message_new("fork");
    message_add_number(&fork_request, "uid", getuid());
    message_add_number(&fork_request, "namespaces", nested->namespaces.fd_count - nested->has_ruleset);
    message_add_number(&fork_request, "rulesets", nested->has_ruleset);
    message_add_text(&fork_request, "directory", message_text(request, "directory"));
    message_add(&fork_request, "filter", filter.value, filter.length);
    for (size_t i = 0; i < nested->namespaces.fd_count; i++)
        message_add_fd(&fork_request, message_take_fd(&nested->namespaces, i));
    for (size_t i = 0; i < request->fd_count; i++)
        if (request->fds[i] >= 0)
            message_add_fd(&fork_request, message_take_fd(request, i));
    return message_send(template, fork_request) < 0 ? error_errno(err, "reach the template") : 0;
}

pid_t warm_adopt(struct nested_handles *nested, struct message *request, int job_socket, struct error *err)
{
    auto_message struct message cgroups = nested->cgroups;
    auto_message struct message answer = {0};
    nested->cgroups = (struct message){0};
    if (ask_template(nested, request, err) < 0)
        return -1;
    if (message_read(job_socket, &answer, ANSWER_MAX_BYTES) != TRANSFER_DONE)
        return error_errno(err, "hear from the template");
    if (!message_is(&answer, "forked"))
        return error_set(err, EIO, "%s", message_text(&answer, "text"));

    const char *pid = message_text(&answer, "pid");
    pid_t program = (pid_t)message_number(&answer, "pid");
    if (program <= 1)
        return error_set(err, EINVAL, "the template named no child");
    for (size_t i = 0; i < cgroups.fd_count; i++)
        if (write_all(cgroups.fds[i], pid, strlen(pid)) < 0)
            return error_errno(err, "move the template's child into its cgroups");
    return program;
}

void warm_pass_on(int job_socket, int channel)
{
    char text[ANSWER_MAX_BYTES];
    ssize_t length = read(job_socket, text, sizeof text);
    if (length <= 0)
        return;
    struct message warm = message_new("warm");
    message_add(&warm, "text", text, (size_t)length);
    message_send(channel, warm);
}

int warm_send_job(int job_socket, const struct message *request, struct error *err)
{
    auto_buffer struct buffer variables = {0};
    for (struct field field = {0}; message_next(request, &field);)
        if (strcmp(field.name, "variable") == 0)
            buffer_append(&variables, field.value, field.length + 1);
    buffer_append(&variables, "", 1);
    errno = ENOMEM;
    if (variables.failed || send(job_socket, variables.data, variables.length, MSG_NOSIGNAL) < 0)
        return error_errno(err, "hand the job to the waiting program");
    return 0;
}
