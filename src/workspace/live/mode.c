#include "workspace/live/mode.h"

#include <endian.h>
#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/path.h"

/* Linux 6.6. The number is the same on every architecture that Airlock builds for. */
enum { FCHMODAT2 = 452 };

static int check_kind(int fd, mode_t mode)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return -1;
    errno = S_ISLNK(status.st_mode) ? ELOOP : EINVAL;
    return S_ISLNK(status.st_mode) || ((mode & (S_ISUID | S_ISGID)) && !S_ISDIR(status.st_mode)) ? -1 : 0;
}

/* Setting a minimal access list is the one way to change a mode by name that follows no link. */
static int let_owner_read(int parent, const char *name)
{
    struct {
        struct posix_acl_xattr_header header;
        struct posix_acl_xattr_entry entries[3];
    } list = {{htole32(POSIX_ACL_XATTR_VERSION)},
              {{.e_tag = htole16(ACL_USER_OBJ), .e_perm = htole16(ACL_READ)},
               {.e_tag = htole16(ACL_GROUP_OBJ)},
               {.e_tag = htole16(ACL_OTHER)}}};
    if (fchdir(parent) < 0)
        return -1;
    int result = lsetxattr(name, "system.posix_acl_access", &list, sizeof list, 0);
    return chdir("/") < 0 ? -1 : result;
}

static int change_by_opening(int parent, const char *name, mode_t mode)
{
    const int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY;
    auto_close int fd = open_beneath(parent, name, flags, 0);
    if (fd < 0 && errno == EACCES && let_owner_read(parent, name) == 0)
        fd = open_beneath(parent, name, flags, 0);
    return fd < 0 || check_kind(fd, mode) < 0 ? -1 : fchmod(fd, mode);
}

int mode_change(int parent, const char *name, mode_t mode)
{
    auto_close int fd = open_beneath(parent, name, O_PATH | O_NOFOLLOW, 0);
    if (fd < 0 || check_kind(fd, mode) < 0)
        return -1;
    if (syscall(FCHMODAT2, fd, "", mode, AT_EMPTY_PATH) == 0)
        return 0;
    /* Some container filters answer EPERM to calls that they do not know. */
    return errno == ENOSYS || errno == EPERM ? change_by_opening(parent, name, mode) : -1;
}
