#include "workspace/live/calls.h"

#include <string.h>

#include "workspace/live/call.h"
#include "workspace/live/patience.h"

struct kind {
    const char *type;
    live_function *run;
    enum place_flags flags;
    bool creates; /* so a file where a directory should be is in the way, rather than a sign of absence */
};

static const struct kind kinds[] = {
    {"live.info", live_info, 0, false},
    {"live.open", live_open, PLACE_FOLLOW, false},
    {"live.lines", live_lines, PLACE_FOLLOW, false},
    {"live.list", live_list, PLACE_FOLLOW, false},
    {"live.search", live_search, PLACE_FOLLOW, false},
    {"live.draft", live_draft, PLACE_FOLLOW | PLACE_WRITE, true},
    {"live.publish", live_publish, PLACE_FOLLOW | PLACE_WRITE, true},
    {"live.replace", live_replace, PLACE_FOLLOW | PLACE_WRITE, false},
    {"live.permissions", live_permissions, PLACE_FOLLOW | PLACE_WRITE, false},
    {"live.directory", live_make_directory, PLACE_FOLLOW | PLACE_WRITE, true},
    {"live.move", live_move, PLACE_WRITE, true},
    {"live.remove_file", live_remove_file, PLACE_WRITE, false},
    {"live.remove_tree", live_remove_tree, PLACE_WRITE, false},
};

static const struct kind *kind_of(const struct message *request)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (message_is(request, kinds[i].type))
            return &kinds[i];
    return NULL;
}

bool live_is_call(const struct message *request)
{
    return kind_of(request) != NULL;
}

/* The worker has no capabilities, so it cannot give a file away. */
static int check_account(struct live_call *call, const char *role, struct accounts *accounts, uint32_t own)
{
    const char *name = message_text(call->request, role);
    uint32_t id = own;
    if (*name && !accounts_find(accounts, name, &id))
        return error_set(&call->error, EINVAL, "the session knows no %s '%.100s'", role, name);
    if (id != own)
        return error_set(&call->error, EINVAL, "the %s can only be the session's own, '%s', not '%.100s'",
                         role, accounts_name(accounts, own), name);
    return 0;
}

static int carry_out(struct live_call *call, const struct kind *kind, int root)
{
    const struct message *request = call->request;
    struct field field;
    if (place_find(&call->place, root, request, "path", kind->flags, &call->error) < 0 ||
        check_account(call, "owner", &call->users, getuid()) < 0 ||
        check_account(call, "group", &call->groups, getgid()) < 0)
        return -1;
    if (kind->run == live_move &&
        place_find(&call->destination, root, request, "destination", kind->flags, &call->error) < 0)
        return -1;
    return message_find(request, "check", &field) ? 0 : kind->run(call);
}

static const char *problem_of(const struct kind *kind, int number)
{
    switch (number) {
    case ENOENT:
        return "missing";
    case ENOTDIR:
        return kind->creates ? "invalid" : "missing";
    case EROFS:
        return "read_only";
    case E2BIG:
    case EDQUOT:
    case EFBIG:
    case ENOSPC:
        return "too_large";
    case EBUSY:
    case EEXIST:
    case EINVAL:
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case ENOTEMPTY:
    case EXDEV:
        return "invalid";
    default:
        return NULL;
    }
}

static struct message failure(const struct kind *kind, struct error *err)
{
    if (err->number == ETIMEDOUT)
        error_format(err, ETIMEDOUT, "gave up after %d seconds: there is too much to do", PATIENCE_SECONDS);
    struct message answer = message_from_error(err);
    const char *problem = problem_of(kind, err->number);
    if (problem)
        message_add_text(&answer, "problem", problem);
    return answer;
}

struct message live_answer(int root, const struct message *request)
{
    const struct kind *kind = kind_of(request);
    struct live_call call = {.request = request,
                             .place.workspace = -1,
                             .destination.workspace = -1,
                             .users.file = "/etc/passwd",
                             .groups.file = "/etc/group",
                             .answer = message_new("done")};
    patience_renew();
    if (carry_out(&call, kind, root) < 0) {
        message_free(&call.answer);
        call.answer = failure(kind, &call.error);
    }
    place_close(&call.place);
    place_close(&call.destination);
    accounts_free(&call.users);
    accounts_free(&call.groups);
    return call.answer;
}
