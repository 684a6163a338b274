#include "spawner/space.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/path.h"
#include "spawner/mounts.h"
#include "spawner/scratch.h"

static const struct {
    const char *name, *target;
    mode_t mode;
} areas[] = {
    {"workspace", "workspace", 0755}, {"home", "home/sandbox", 0700}, {"tmp", "tmp", 01777},
    {"var-tmp", "var/tmp", 01777},    {"shm", "dev/shm", 01777},
};

static const uint64_t restrictions = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;

static int new_space(const struct root *root, const struct plan *plan)
{
    if (plan->space_on_disk) {
        auto_close int directory = scratch_open(root->uid);
        return directory < 0 ? -1 : mount_copy(directory, restrictions);
    }
    uint64_t files = plan->limits.space_files;
    return mount_new_tmpfs("0755", plan->limits.space_bytes, files ? files + COUNT_OF(areas) + 1 : 0);
}

static int mount_area(const struct root *root, int space, size_t index)
{
    const char *name = areas[index].name;
    if (mkdirat(space, name, areas[index].mode) < 0 || fchownat(space, name, root->uid, root->uid, 0) < 0)
        return -1;
    auto_close int source = open_beneath(space, name, O_PATH, 0);
    auto_close int copy = source < 0 ? -1 : mount_copy(source, restrictions);
    auto_close int target = copy < 0 ? -1 : make_directories_beneath(root->fd, areas[index].target);
    return target < 0 ? -1 : mount_attach(copy, target);
}

int space_mount(const struct root *root, const struct plan *plan, struct error *err)
{
    /* Only an attached mount can be copied. The host's /proc is free for that: no plan may bind from it, and
     * it goes away with the old root. */
    auto_close int parking = open_beneath(root->host, "proc", O_PATH, 0);
    auto_close int space = parking < 0 ? -1 : new_space(root, plan);
    if (space < 0 || mount_attach(space, parking) < 0)
        return error_errno(err, "mount the writable space");
    for (size_t i = 0; i < COUNT_OF(areas); i++)
        if (mount_area(root, space, i) < 0)
            return error_errno(err, "mount /%s", areas[i].target);
    return take_fd(&space);
}
