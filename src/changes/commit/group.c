#include "changes/commit/group.h"

#include <fcntl.h>

#include "base/message.h"

/* A user namespace that a user has made maps only one group, so the others cannot be named in it. The host
 * is outside. It closes the pipe when it has set the group. */
static int ask_host(int model, int directory, const char *name)
{
    int ends[2];
    auto_close int file = open_within(directory, name, O_PATH | O_NOFOLLOW);
    if (file < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    auto_close int done = ends[0];
    struct message request = message_new("progress");
    message_add_text(&request, "phase", "group");
    message_add_fd(&request, fcntl(model, F_DUPFD_CLOEXEC, 0));
    message_add_fd(&request, take_fd(&file));
    message_add_fd(&request, ends[1]);
    char unused;
    return message_send(STDIN_FILENO, request) < 0 || read(done, &unused, 1) < 0 ? -1 : 0;
}

int group_copy(struct location model, int directory, const char *name)
{
    struct look wanted;
    struct look made;
    auto_close int source = open_within(model.root, model.path, O_PATH | O_NOFOLLOW);
    if (source < 0 || look_at(source, "", &wanted) < 0 || look_at(directory, name, &made) < 0)
        return -1;
    if (geteuid() != 0 && wanted.gid != getegid())
        return ask_host(source, directory, name);
    return made.gid == wanted.gid ? 0 : fchownat(directory, name, (uid_t)-1, wanted.gid, AT_SYMLINK_NOFOLLOW);
}
