#include "workspace/export.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/path.h"

enum { CHUNK_BYTES = 64 * 1024 };

int export_file(int source, int root, const char *path, struct error *err)
{
    const char *name;
    auto_close int parent = make_parent_beneath(root, path, &name);
    if (parent < 0)
        return error_errno(err, "create the directory for '%s'", path);

    struct unique_name temporary = unique_name();
    struct stat old;
    bool replaces = fstatat(parent, name, &old, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(old.st_mode);
    mode_t mode = replaces ? old.st_mode & 0777 : 0666;
    auto_close int copy = open_beneath(parent, temporary.text, O_WRONLY | O_CREAT | O_EXCL, mode);
    if (copy < 0)
        return error_errno(err, "create '%s'", path);
    if (lseek(source, 0, SEEK_SET) < 0 || copy_all(source, copy) < 0 || close(take_fd(&copy)) < 0 ||
        renameat(parent, temporary.text, parent, name) < 0) {
        error_format_errno(err, "write '%s'", path);
        unlinkat(parent, temporary.text, 0);
        return -1;
    }
    return 0;
}

int export_summarize(int source, struct export_summary *summary, struct error *err)
{
    crypto_hash_sha256_state hash;
    crypto_hash_sha256_init(&hash);
    unsigned char chunk[CHUNK_BYTES];
    ssize_t count;
    for (summary->size = 0; (count = pread(source, chunk, sizeof chunk, (off_t)summary->size)) > 0;) {
        crypto_hash_sha256_update(&hash, chunk, (size_t)count);
        summary->size += (size_t)count;
    }
    crypto_hash_sha256_final(&hash, summary->sha256);

    size_t length = summary->size < EXPORT_SAMPLE_BYTES ? summary->size : EXPORT_SAMPLE_BYTES;
    summary->sample_length = length;
    if (count < 0 || pread(source, summary->head, length, 0) < 0 ||
        pread(source, summary->tail, length, (off_t)(summary->size - length)) < 0)
        return error_errno(err, "read the file");
    return 0;
}
