#include "changes/worker.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>

#include "base/builtin_filter.h"

enum { WORKSPACE_FD = 3, TOP_FD = 4, REQUEST_MAX_BYTES = 16 * 1024 * 1024 };

/* The workspace's mount is attached nowhere, so ".." does not lead out of it. */
static int confine(struct layers *layers, struct error *err)
{
    bool has_upper = fcntl(TOP_FD, F_GETFD) >= 0;
    *layers = (struct layers){.top = -1, .upper = -1};
    if (fchdir(has_upper ? TOP_FD : WORKSPACE_FD) < 0 || chroot(".") < 0)
        return error_errno(err, "confine the worker");
    close(TOP_FD);
    if ((layers->lower = open_within(WORKSPACE_FD, "", O_RDONLY | O_DIRECTORY)) < 0)
        return error_errno(err, "open the workspace");
    if (has_upper && ((layers->top = open("/", O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0 ||
                      (layers->upper = open_within(layers->top, "upper", O_RDONLY | O_DIRECTORY)) < 0))
        return error_errno(err, "open the upper");
    return 0;
}

static struct message answer_request(struct message *request, const struct call *calls, size_t call_count)
{
    struct error err;
    error_format(&err, EINVAL, "the worker does not take '%s'", message_text(request, "type"));
    struct message answer = message_new("done");
    for (size_t i = 0; i < call_count; i++)
        if (message_is(request, calls[i].name) && calls[i].answer(request, &answer, &err) == 0)
            return answer;
    message_free(&answer);
    return message_from_error(&err);
}

int worker_serve(const char *name, struct layers *layers, const struct call *calls, size_t call_count)
{
    struct error err;
    prctl(PR_SET_NAME, name);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    umask(077);
    if (confine(layers, &err) < 0 || builtin_filter_confine_worker(&worker_filter, &err) < 0) {
        message_send(STDIN_FILENO, message_from_error(&err));
        return EXIT_FAILURE;
    }
    for (;;) {
        auto_message struct message request = {0};
        if (message_read(STDIN_FILENO, &request, REQUEST_MAX_BYTES) != TRANSFER_DONE)
            return errno == ECONNRESET ? EXIT_SUCCESS : EXIT_FAILURE;
        if (message_send(STDIN_FILENO, answer_request(&request, calls, call_count)) < 0)
            return EXIT_FAILURE;
    }
}
