#include "init/unlinked.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "base/cleanup.h"

enum { STAT_BLOCK_BYTES = 512 };

struct file {
    ino_t inode;
    uint64_t bytes;
};

static int compare_inodes(const void *left, const void *right)
{
    ino_t a = ((const struct file *)left)->inode;
    ino_t b = ((const struct file *)right)->inode;
    return (a > b) - (a < b);
}

static int look(int directory, const char *name, struct statx *status)
{
    return statx(directory, name, AT_STATX_DONT_SYNC, STATX_BASIC_STATS | STATX_MNT_ID, status);
}

/* In an overlay, a file can have another device than its directory. */
static bool is_beside(const struct statx *file, const struct statx *directory)
{
    return (file->stx_dev_major == directory->stx_dev_major &&
            file->stx_dev_minor == directory->stx_dev_minor) ||
           (file->stx_mask & STATX_MNT_ID && file->stx_mnt_id == directory->stx_mnt_id);
}

static void add_files_of(const char *pid, const struct statx *directory, struct buffer *found)
{
    char path[sizeof "/proc//fd" + NAME_MAX];
    snprintf(path, sizeof path, "/proc/%s/fd", pid);
    DIR *descriptors = opendir(path);
    if (!descriptors)
        return;
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        struct statx status;
        if (look(dirfd(descriptors), entry->d_name, &status) == 0 && status.stx_nlink == 0 &&
            is_beside(&status, directory)) {
            struct file file = {status.stx_ino, MAX(status.stx_blocks, 1) * STAT_BLOCK_BYTES};
            buffer_append(found, &file, sizeof file);
        }
    }
    closedir(descriptors);
}

uint64_t unlinked_bytes(const char *directory)
{
    struct statx here;
    DIR *processes = look(AT_FDCWD, directory, &here) < 0 ? NULL : opendir("/proc");
    if (!processes)
        return 0;
    auto_buffer struct buffer found = {0};
    for (const struct dirent *entry; (entry = readdir(processes));)
        if (isdigit((unsigned char)entry->d_name[0]))
            add_files_of(entry->d_name, &here, &found);
    closedir(processes);

    struct file *files = (struct file *)found.data;
    size_t count = found.length / sizeof *files;
    if (count > 1)
        qsort(files, count, sizeof *files, compare_inodes);
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        if (i == 0 || files[i].inode != files[i - 1].inode)
            total += files[i].bytes;
    return total;
}
