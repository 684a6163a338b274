#include "init/unlinked.h"

#include <ctype.h>
#include <dirent.h>
#include <limits.h>
#include <stdio.h>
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

static void add_files_of(const char *pid, dev_t device, struct buffer *found)
{
    char path[sizeof "/proc//fd" + NAME_MAX];
    snprintf(path, sizeof path, "/proc/%s/fd", pid);
    DIR *descriptors = opendir(path);
    if (!descriptors)
        return;
    for (const struct dirent *entry; (entry = readdir(descriptors));) {
        struct stat status;
        if (fstatat(dirfd(descriptors), entry->d_name, &status, 0) == 0 && status.st_dev == device &&
            status.st_nlink == 0) {
            struct file file = {status.st_ino, (uint64_t)status.st_blocks * STAT_BLOCK_BYTES};
            buffer_append(found, &file, sizeof file);
        }
    }
    closedir(descriptors);
}

uint64_t unlinked_bytes(void)
{
    struct stat here;
    DIR *processes = stat(".", &here) < 0 ? NULL : opendir("/proc");
    if (!processes)
        return 0;
    auto_buffer struct buffer found = {0};
    for (const struct dirent *entry; (entry = readdir(processes));)
        if (isdigit((unsigned char)entry->d_name[0]))
            add_files_of(entry->d_name, here.st_dev, &found);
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
