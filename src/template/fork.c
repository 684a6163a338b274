#include "template/fork.h"

#include <poll.h>
#include <sched.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/process.h"
#include "spawner/identity.h"
#include "spawner/sockets.h"

enum { REQUEST_MAX_BYTES = 64 * 1024, USER_NAMESPACE = 0, PID_NAMESPACE = 1, INIT = 1 };

static int answer_socket(const struct message *request)
{
    return request->fds[request->fd_count - 1];
}

static _Noreturn void give_up(const struct message *request, const struct error *err)
{
    message_send(answer_socket(request), message_from_error(err));
    _exit(EXIT_FAILURE);
}

static int copy_limits_of_init(struct error *err)
{
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        struct rlimit limit;
        if (prlimit(INIT, resource, NULL, &limit) < 0 || setrlimit(resource, &limit) < 0)
            return error_errno(err, "set resource limit %d", resource);
    }
    return 0;
}

static int keep_only_own_descriptors(struct message *request, size_t first, struct error *err)
{
    size_t count = request->fd_count - first;
    if (process_place_descriptors(request->fds + first, count) < 0 ||
        close_range((unsigned)count, ~0U, 0) < 0)
        return error_errno(err, "trade the template's descriptors for the job's");
    return 0;
}

static int settle_in(struct message *request, int parent, struct error *err)
{
    size_t namespaces = message_number(request, "namespaces");
    uint32_t uid = (uint32_t)message_number(request, "uid");
    /* The parent shares the template's memory, so it must be gone before any job can run here. */
    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){.fd = parent, .events = POLLIN}, 1, -1)) < 0)
        return error_errno(err, "wait to become a child of init");
    for (size_t i = PID_NAMESPACE + 1; i < namespaces; i++)
        if (setns(request->fds[i], 0) < 0)
            return error_errno(err, "enter the sandbox");
    if (identity_assume((struct ids){uid, uid}, -1, err) < 0 || copy_limits_of_init(err) < 0)
        return -1;
    /* As after exec, which other programs go through. */
    if (prctl(PR_SET_DUMPABLE, 1) < 0 || setsid() < 0 || chdir(message_text(request, "directory")) < 0)
        return error_errno(err, "enter '%s'", message_text(request, "directory"));
    bool has_ruleset = message_number(request, "rulesets");
    if ((has_ruleset && sockets_restrict(request->fds[namespaces], err) < 0) ||
        process_load_filter(request, "filter", err) < 0)
        return -1;
    return keep_only_own_descriptors(request, namespaces + has_ruleset, err);
}

/* Only a process's children are born in a PID namespace that it has entered, and only their orphans go to
 * that namespace's init. That takes two processes in between. Both borrow the template's memory, so that its
 * page tables are copied once. Returns the parent's pidfd in the child, and -1 in the template. */
// NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)
static __attribute__((noinline)) int fork_into_sandbox(const struct message *request)
{
    struct error err;
    pid_t entering = vfork();
    if (entering < 0) {
        error_format_errno(&err, "fork the template");
        message_send(answer_socket(request), message_from_error(&err));
    } else if (entering > 0) {
        TEMP_FAILURE_RETRY(waitpid(entering, NULL, 0));
    }
    if (entering != 0)
        return -1;

    bool has_entered = setns(request->fds[USER_NAMESPACE], CLONE_NEWUSER) == 0 &&
                       setns(request->fds[PID_NAMESPACE], CLONE_NEWPID) == 0;
    pid_t parent = has_entered ? vfork() : -1;
    if (parent > 0)
        _exit(waitpid(parent, NULL, 0) < 0);
    int own = parent < 0 ? -1 : pidfd_open(getpid(), 0);
    pid_t child = own < 0 ? -1 : fork();
    if (child == 0)
        return own;
    if (child > 0)
        _exit(EXIT_SUCCESS);
    error_format_errno(&err, "fork the template into its sandbox");
    give_up(request, &err);
}
// NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork)

static bool is_complete(const struct message *request)
{
    uint64_t namespaces = message_number(request, "namespaces");
    return namespaces > PID_NAMESPACE && namespaces < request->fd_count;
}

int template_serve(int requests)
{
    for (;;) {
        auto_message struct message request = {0};
        if (message_read(requests, &request, REQUEST_MAX_BYTES) != TRANSFER_DONE || !is_complete(&request))
            return -1;
        int parent = fork_into_sandbox(&request);
        if (parent < 0)
            continue;

        struct error err;
        if (settle_in(&request, parent, &err) < 0)
            give_up(&request, &err);
        struct message forked = message_new("forked");
        message_add_number(&forked, "pid", (uint64_t)getpid());
        if (message_send(answer_socket(&request), forked) < 0)
            _exit(EXIT_FAILURE);
        request.fd_count = 0;
        return 0;
    }
}
