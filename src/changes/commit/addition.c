#include "changes/commit/addition.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "changes/layers.h"

/* Git passes over a file with this ending. */
static const char draft_name[] = "airlock.lock";

static int resemble(int made, int parent, mode_t mask)
{
    struct stat above;
    if (fstat(parent, &above) < 0 || (geteuid() == 0 && fchown(made, above.st_uid, above.st_gid) < 0))
        return -1;
    return fchmod(made, above.st_mode & mask) < 0 ? -1 : fsync(made);
}

static int write_file(int directory, const char *name, const struct field *content)
{
    unlinkat(directory, draft_name, 0);
    auto_close int draft = openat(directory, draft_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (draft >= 0 && write_all(draft, content->value, content->length) == 0 &&
        resemble(draft, directory, DEFFILEMODE) == 0 && renameat(directory, draft_name, directory, name) == 0)
        return fsync(directory);
    int cause = errno;
    unlinkat(directory, draft_name, 0);
    errno = cause;
    return -1;
}

static int write_beneath(int directory, char *path, const struct field *content)
{
    const char *name = strsep(&path, "/");
    if (!path)
        return write_file(directory, name, content);
    bool is_new = mkdirat(directory, name, 0700) == 0;
    auto_close int next =
        is_new || errno == EEXIST ? open_within(directory, name, O_RDONLY | O_DIRECTORY) : -1;
    if (next < 0 ||
        (is_new && (resemble(next, directory, ACCESSPERMS | S_ISGID) < 0 || fsync(directory) < 0)))
        return -1;
    return write_beneath(next, path, content);
}

int addition_write(int workspace, const struct message *request, struct error *err)
{
    auto_free char *path = strdup(message_text(request, "path"));
    struct field content = {0};
    errno = EINVAL;
    if (!path || !message_find(request, "content", &content) || write_beneath(workspace, path, &content) < 0)
        return error_errno(err, "write '%s'", message_text(request, "path"));
    return 0;
}
