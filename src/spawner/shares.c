#include "spawner/shares.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/path.h"
#include "spawner/idmap.h"
#include "spawner/mounts.h"
#include "spawner/rootless.h"

static const uint64_t restrictions = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;

/* Only root can set this, so the host cannot pass another directory off as an upper. */
static const char memory_mark[] = "trusted.airlock.upper";

static int open_host(const char *path)
{
    auto_close int root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    return root < 0 ? -1 : open_beneath(root, path[1] ? path + 1 : ".", O_PATH, 0);
}

/* A directory that has to be made belongs to the owner of the one above it. */
static int open_or_create(char *path)
{
    int existing = open_host(path);
    if (existing >= 0 || errno != ENOENT)
        return existing;
    char *slash = strrchr(path, '/');
    *slash = '\0';
    auto_close int parent = slash == path ? open_host("/") : open_or_create(path);
    *slash = '/';
    struct stat above;
    if (parent < 0 || fstat(parent, &above) < 0 || mkdirat(parent, slash + 1, 0755) < 0)
        return -1;
    auto_close int made = open_beneath(parent, slash + 1, O_RDONLY | O_DIRECTORY, 0);
    return made < 0 || (!is_rootless && fchown(made, above.st_uid, above.st_gid) < 0) ? -1 : take_fd(&made);
}

int shares_open_upper(const struct ceiling *ceiling, const char *name, bool create)
{
    const char *root_path = message_text(ceiling->message, "upper_root");
    errno = EPERM;
    auto_close int root = path_is_normal(root_path) && path_is_normal(name) ? open_host(root_path) : -1;
    if (root < 0)
        return -1;
    return create ? make_directories_beneath(root, name + 1)
                  : open_beneath(root, name + 1, O_PATH | O_DIRECTORY, 0);
}

/* Overlayfs would mount without its marks, and fail later. Before Linux 6.6 a user cannot set any on tmpfs.
 */
static int check_marks(int upper, bool is_in_memory)
{
    static const char trial[] = "user.airlock";
    if (is_rootless)
        return fsetxattr(upper, trial, "", 0, 0) < 0 ? -1 : fremovexattr(upper, trial);
    return is_in_memory ? fsetxattr(upper, memory_mark, "", 0, 0) : 0;
}

/* The top of the merged view takes its owner and mode from the upper, so that has to look like the lower. */
static int new_upper(const struct ceiling *ceiling, const struct plan *plan, const char *name, struct ids ids,
                     mode_t mode)
{
    auto_close int directory = name[0] ? shares_open_upper(ceiling, name, true) : -1;
    if (name[0] && directory < 0)
        return -1;
    auto_close int layers = name[0]
                                ? mount_copy(directory, restrictions)
                                : mount_new_tmpfs("0700", plan->limits.upper_bytes, plan->limits.space_files);
    if (layers < 0 || mkdirat(layers, "work", 0700) < 0 || mkdirat(layers, "upper", 0700) < 0)
        return -1;
    auto_close int upper = open_beneath(layers, "upper", O_RDONLY | O_DIRECTORY, 0);
    return upper < 0 || check_marks(upper, !name[0]) < 0 || fchown(upper, ids.uid, ids.gid) < 0 ||
                   fchmod(upper, mode) < 0
               ? -1
               : take_fd(&layers);
}

static int map_owner(int mount, const struct stat *status, struct ids ids)
{
    if (status->st_uid == ids.uid && status->st_gid == ids.gid)
        return 0;
    if (is_rootless)
        return status->st_uid == ids.uid ? 0 : -1;
    int namespace = idmap_swapping((struct ids){status->st_uid, status->st_gid}, ids);
    return namespace < 0 ? -1 : mount_set_idmap(mount, namespace);
}

/* A leased uid is used again, so what it leaves in /tmp must not be its own. Those files get a random id from
 * above any that a sandbox can have. Mounts beneath /tmp would not be idmapped, so they are read-only. */
static int host_tmp_for(const struct plan *plan, struct ids ids)
{
    auto_close int source = open_host("/tmp");
    auto_close int mount = source < 0 ? -1 : mount_copy(source, restrictions | MOUNT_ATTR_RDONLY);
    uint32_t random;
    if (is_rootless || mount < 0 || mount_make_writable(mount) < 0 ||
        getrandom(&random, sizeof random, 0) < 0)
        return -1;
    if (plan->pins_uid)
        return take_fd(&mount);
    uint32_t owner = (uint32_t)INT32_MAX + 1 + random % (INT32_MAX - 1);
    int namespace = idmap_swapping((struct ids){owner, owner}, ids);
    return namespace < 0 || mount_set_idmap(mount, namespace) < 0 ? -1 : take_fd(&mount);
}

static int add_tmp(const struct plan *plan, struct ids ids, struct message *message, bool *unmapped)
{
    int mount = host_tmp_for(plan, ids);
    if (mount < 0) {
        *unmapped = true;
        mount = mount_new_tmpfs("1777", plan->limits.space_bytes, plan->limits.space_files);
    }
    if (mount >= 0)
        message_add_fd(message, mount);
    return mount;
}

int shares_prepare(const struct ceiling *ceiling, const struct plan *plan, struct ids ids,
                   struct message *message, struct message *answer, bool *unmapped, struct error *err)
{
    for (size_t i = 0; i < plan->entry_count; i++) {
        const struct plan_entry *entry = &plan->entries[i];
        if (entry->kind == ENTRY_HOST_TMP && add_tmp(plan, ids, message, unmapped) < 0)
            return error_errno(err, "mount /tmp");
        if (!entry_is_share(entry))
            continue;
        auto_free char *path = strdup(entry->content);
        auto_close int source = path ? open_or_create(path) : -1;
        struct stat status;
        if (source < 0 || fstat(source, &status) < 0)
            return error_errno(err, "open '%s'", entry->content);
        int mount =
            mount_copy(source, restrictions | (entry->kind == ENTRY_WRITABLE ? 0 : MOUNT_ATTR_RDONLY));
        if (mount < 0)
            return error_errno(err, "mount '%s'", entry->content);
        *unmapped |= map_owner(mount, &status, ids) < 0;
        message_add_fd(message, mount);
        if (entry->kind != ENTRY_OVERLAY)
            continue;
        int layers = new_upper(ceiling, plan, entry_upper_name(entry), ids, status.st_mode & 07777);
        if (layers < 0)
            return error_errno(err, "create the upper directory for '%s'", entry->content);
        message_add_fd(message, layers);
        if (!entry_upper_name(entry)[0]) {
            message_add_text(answer, "upper", entry->target);
            message_add_fd(answer, fcntl(layers, F_DUPFD_CLOEXEC, 0));
        }
    }
    return 0;
}

bool shares_is_memory_upper(int mount)
{
    auto_close int upper = open_beneath(mount, "upper", O_RDONLY | O_DIRECTORY, 0);
    return upper >= 0 && (is_rootless || fgetxattr(upper, memory_mark, NULL, 0) == 0);
}

int shares_mount(const struct ceiling *ceiling, const char *path, bool writable, struct error *err)
{
    if (!ceiling_lists(ceiling, "shareable", path))
        return error_set(err, EPERM, "'%s' is not among the server's workspaces", path);
    auto_close int source = open_host(path);
    int mount = source < 0 ? -1 : mount_copy(source, restrictions | (writable ? 0 : MOUNT_ATTR_RDONLY));
    return mount < 0 ? error_errno(err, "open the workspace '%s'", path) : mount;
}
