#include "init/warm.h"

#include <string.h>
#include <sys/socket.h>

#include "base/io.h"

enum { ANSWER_MAX_BYTES = 4096 };

static int ask_template(struct nest *nest, struct message *request, struct error *err)
{
    auto_close int template = message_take_fd(request, request->fd_count - 2);
    struct field filter;
    if (!message_find(request, "filter", &filter))
        return error_set(err, EINVAL, "the host sent no system call filter for the template's child");
    struct message order = message_new("fork");
    message_add_number(&order, "uid", getuid());
    message_add_number(&order, "namespaces", nest->namespaces.fd_count - nest->has_ruleset);
    message_add_number(&order, "rulesets", nest->has_ruleset);
    message_add_text(&order, "directory", message_text(request, "directory"));
    message_add(&order, "filter", filter.value, filter.length);
    for (size_t i = 0; i < nest->namespaces.fd_count; i++)
        message_add_fd(&order, message_take_fd(&nest->namespaces, i));
    for (size_t i = 0; i < request->fd_count; i++)
        if (request->fds[i] >= 0)
            message_add_fd(&order, message_take_fd(request, i));
    return message_send(template, order) < 0 ? error_errno(err, "reach the template") : 0;
}

pid_t warm_adopt(struct nest *nest, struct message *request, int briefing, struct error *err)
{
    auto_message struct message cgroups = nest->cgroups;
    auto_message struct message answer = {0};
    nest->cgroups = (struct message){0};
    if (ask_template(nest, request, err) < 0)
        return -1;
    if (message_read(briefing, &answer, ANSWER_MAX_BYTES) != TRANSFER_DONE)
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

void warm_pass_on(int briefing, int channel)
{
    char text[ANSWER_MAX_BYTES];
    ssize_t length = read(briefing, text, sizeof text);
    if (length <= 0)
        return;
    struct message warm = message_new("warm");
    message_add(&warm, "text", text, (size_t)length);
    message_send(channel, warm);
}

int warm_brief(int briefing, const struct message *request, struct error *err)
{
    auto_buffer struct buffer variables = {0};
    for (struct field field = {0}; message_next(request, &field);)
        if (strcmp(field.name, "variable") == 0)
            buffer_append(&variables, field.value, field.length + 1);
    buffer_append(&variables, "", 1);
    errno = ENOMEM;
    if (variables.failed || send(briefing, variables.data, variables.length, MSG_NOSIGNAL) < 0)
        return error_errno(err, "hand the job to the waiting program");
    return 0;
}
