/* Each bind is read-only before it is attached, and no link is ever followed, so that whatever a plan says,
 * nothing here can write to the host. */
#include "spawner/entries.h"

#include <fcntl.h>
#include <linux/securebits.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/path.h"
#include "spawner/mounts.h"

static const uint64_t read_only = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;

/* What lands in the sandbox's writable space must be its own. The secure bit keeps root's access meanwhile.
 */
static int create_files_as(uid_t uid)
{
    if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0)
        return -1;
    setfsgid(uid);
    setfsuid(uid);
    return 0;
}

static int open_mount_point(const struct root *root, const char *target, bool is_directory)
{
    if (is_directory)
        return make_directories_beneath(root->fd, target);
    int existing = open_beneath(root->fd, target, O_PATH, 0);
    if (existing >= 0 || errno != ENOENT)
        return existing;
    if (create_file_beneath(root->fd, target, 0644, "", 0) < 0)
        return -1;
    return open_beneath(root->fd, target, O_PATH, 0);
}

static int bind_from_host(const struct root *root, const char *source_path, const char *target_path)
{
    auto_close int source = open_beneath(root->host, source_path, O_PATH, 0);
    struct stat status;
    if (source < 0 || fstat(source, &status) < 0)
        return -1;
    auto_close int copy = mount_copy(source, read_only);
    auto_close int target = copy < 0 ? -1 : open_mount_point(root, target_path, S_ISDIR(status.st_mode));
    return target < 0 ? -1 : mount_attach(copy, target);
}

/* A directory's mask stays writable for now, since a later bind may lie beneath it. It is left in `cover`. */
static int mask(const struct root *root, const char *target_path, int *cover)
{
    auto_close int target = open_beneath(root->fd, target_path, O_PATH, 0);
    struct stat status;
    if (target < 0 || fstat(target, &status) < 0)
        return errno == ENOENT ? 0 : -1;
    if (S_ISDIR(status.st_mode)) {
        *cover = mount_new_tmpfs("0755", 0, 0);
        return *cover < 0 ? -1 : mount_attach(*cover, target);
    }
    auto_close int null_device = open_beneath(root->fd, "dev/null", O_PATH, 0);
    auto_close int copy = null_device < 0 ? -1 : mount_copy(null_device, read_only);
    return copy < 0 ? -1 : mount_attach(copy, target);
}

static int place(const struct root *root, const struct plan_entry *entry, int *cover)
{
    const char *target = entry->target + 1;
    const char *name;
    auto_close int directory = -1;
    switch (entry->kind) {
    case ENTRY_BIND:
        return bind_from_host(root, entry->content + 1, target);
    case ENTRY_MASK:
        return mask(root, target, cover);
    case ENTRY_LINK:
        directory = make_parent_beneath(root->fd, target, &name);
        return directory < 0 ? -1 : symlinkat(entry->content, directory, name);
    case ENTRY_DIRECTORY:
        directory = make_directories_beneath(root->fd, target);
        return directory < 0 ? -1 : 0;
    default:
        return create_file_beneath(root->fd, target, entry->kind == ENTRY_PROGRAM ? 0755 : 0644,
                                   entry->content, entry->content_length);
    }
}

int entries_place(const struct root *root, const struct plan *plan, struct error *err)
{
    int covers[PLAN_MAX_ENTRIES];
    size_t cover_count = 0;
    if (create_files_as(root->uid) < 0)
        return error_errno(err, "act as the sandbox's uid");
    for (size_t i = 0; i < plan->entry_count; i++) {
        int cover = -1;
        if (place(root, &plan->entries[i], &cover) < 0)
            return error_errno(err, "place '%s' in the sandbox", plan->entries[i].target);
        if (cover >= 0)
            covers[cover_count++] = cover;
    }
    for (size_t i = 0; i < cover_count; i++) {
        if (mount_make_read_only(covers[i]) < 0)
            return error_errno(err, "make a mask read-only");
        close_fd(&covers[i]);
    }
    return 0;
}
