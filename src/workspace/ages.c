#include "workspace/ages.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/directory.h"

static int oldest_first(const void *one, const void *other)
{
    double difference = ((const struct aged *)one)->modified_s - ((const struct aged *)other)->modified_s;
    return (difference > 0) - (difference < 0);
}

int ages_list(int directory, struct ages *ages)
{
    /* Opened anew, so that the position is this listing's own. */
    auto_directory DIR *listing = directory_open(directory, ".");
    if (!listing)
        return -1;
    int more;
    for (const struct dirent *entry; (more = directory_next(listing, &entry)) > 0;) {
        struct stat status;
        if (entry->d_name[0] == '.' || fstatat(directory, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            !S_ISDIR(status.st_mode))
            continue;
        struct aged aged = {(double)status.st_mtim.tv_sec + (double)status.st_mtim.tv_nsec / 1e9,
                            ages->names.length};
        buffer_append(&ages->entries, &aged, sizeof aged);
        buffer_append(&ages->names, entry->d_name, strlen(entry->d_name) + 1);
    }
    if (more < 0)
        return -1;
    if (ages->entries.failed || ages->names.failed) {
        errno = ENOMEM;
        return -1;
    }
    if (ages->entries.length > 0)
        qsort(ages->entries.data, ages->entries.length / sizeof(struct aged), sizeof(struct aged),
              oldest_first);
    return 0;
}
