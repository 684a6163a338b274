#include "workspace/live/draft.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/path.h"
#include "workspace/live/copy.h"
#include "workspace/live/location.h"

int draft_open(int directory)
{
    auto_close int fd = open_beneath(directory, ".", O_RDWR | O_TMPFILE, 0600);
    if (fd >= 0 || errno != EOPNOTSUPP)
        return take_fd(&fd);
    /* Overlays have O_TMPFILE only since Linux 6.10. */
    struct unique_name name = unique_name();
    fd = open_beneath(directory, name.text, O_RDWR | O_CREAT | O_EXCL, 0600);
    return fd < 0 || unlinkat(directory, name.text, 0) < 0 ? -1 : take_fd(&fd);
}

/* Before Linux 6.10, linking a descriptor takes a capability or /proc, so there the bytes are copied. */
static int give_name(int draft, int parent, const char *name, mode_t mode)
{
    if (fchmod(draft, mode) == 0 && linkat(draft, "", parent, name, AT_EMPTY_PATH) == 0)
        return 0;
    auto_close int copy = open_beneath(parent, name, O_WRONLY | O_CREAT | O_EXCL, 0600);
    return copy < 0 || copy_contents(draft, copy) < 0 ? -1 : fchmod(copy, mode);
}

int draft_publish(int draft, int parent, const char *name, mode_t mode)
{
    struct unique_name temporary = unique_name();
    if (refuse_mount_point(parent, name) < 0)
        return -1;
    if (give_name(draft, parent, temporary.text, mode & (ACCESSPERMS | S_ISVTX)) == 0 &&
        renameat(parent, temporary.text, parent, name) == 0)
        return 0;
    int cause = errno;
    unlinkat(parent, temporary.text, 0);
    errno = cause;
    return -1;
}
