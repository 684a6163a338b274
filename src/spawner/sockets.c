#include "spawner/sockets.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/syscall.h>

#include "base/path.h"

/* Older headers lack these. */
enum { FIRST_ABI = 9, ACCESS_REFER = 1 << 13, ACCESS_RESOLVE_UNIX = 1 << 16 };

bool sockets_can_be_refused(void)
{
    return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) >= FIRST_ABI;
}

static int allow(int ruleset, int root, const char *path, uint64_t access)
{
    auto_close int target = open_beneath(root, path, O_PATH, 0);
    struct landlock_path_beneath_attr rule = {.allowed_access = access, .parent_fd = target};
    return target < 0 ? -1
                      : (int)syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

int sockets_new_ruleset(int root, const struct plan *plan, struct error *err)
{
    /* Any ruleset forbids moving a file to another directory, unless it handles that right and grants it. */
    const struct landlock_ruleset_attr handled = {.handled_access_fs = ACCESS_REFER | ACCESS_RESOLVE_UNIX};
    auto_close int ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    if (ruleset < 0 || allow(ruleset, root, ".", ACCESS_REFER) < 0 ||
        (plan->bridge && allow(ruleset, root, PLAN_BRIDGE_DIRECTORY, ACCESS_RESOLVE_UNIX) < 0))
        return error_errno(err, "make a Landlock ruleset");
    for (const struct plan_entry *entry = plan->entries; entry < plan->entries + plan->entry_count; entry++)
        if (entry->kind == ENTRY_SOCKETS && allow(ruleset, root, entry->target + 1, ACCESS_RESOLVE_UNIX) < 0)
            return error_errno(err, "allow the sockets in '%s'", entry->target);
    return take_fd(&ruleset);
}

int sockets_restrict(int ruleset, struct error *err)
{
    return syscall(SYS_landlock_restrict_self, ruleset, 0) < 0 ? error_errno(err, "refuse the host's sockets")
                                                               : 0;
}
