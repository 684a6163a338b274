#include "spawner/space.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/path.h"
#include "spawner/mounts.h"
#include "spawner/scratch.h"

static const uint64_t restrictions = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;

static int new_space(const struct root *root, const struct plan *plan)
{
    if (!plan->space_on_disk)
        return mount_new_tmpfs("0755", plan->limits.space_bytes, plan->limits.space_files);
    auto_close int directory = scratch_open(root->uid);
    return directory < 0 ? -1 : mount_copy(directory, restrictions);
}

int space_create(const struct root *root, const struct plan *plan, struct error *err)
{
    auto_close int space = new_space(root, plan);
    return space < 0 || root_stage(root, STAGING_SPACE, space) < 0
               ? error_errno(err, "mount the writable space")
               : take_fd(&space);
}

int space_new_area(int space, const char *name, mode_t mode)
{
    auto_close int area = make_directory_beneath(space, name, mode);
    return area < 0 ? -1 : mount_copy(area, restrictions);
}
