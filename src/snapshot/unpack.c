#include "snapshot/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/path.h"
#include "snapshot/stream.h"

struct unpacking {
    struct archive *archive;
    struct stream stream;
    int target;
    struct unpack_rules left;
    struct error *err;
};

static la_ssize_t read_block(struct archive *archive, void *data, const void **block)
{
    (void)archive;
    struct stream *stream = data;
    *block = stream->chunk;
    return stream_read(stream);
}

static int fail(struct unpacking *unpacking)
{
    const char *cause = unpacking->stream.err.text;
    if (!cause[0])
        cause = archive_error_string(unpacking->archive);
    return error_set(unpacking->err, EBADMSG, "%s", cause ? cause : "it is not an archive");
}

static int spend(struct unpacking *unpacking, uint64_t *left, uint64_t amount, const char *what)
{
    if (amount > *left)
        return error_set(unpacking->err, EDQUOT, "it holds more %s than the quota allows", what);
    *left -= amount;
    return 0;
}

/* Directories that the archive only implies count too. */
static uint64_t files_made_by(int target, const char *path)
{
    uint64_t count = 1;
    auto_free char *parent = strdup(path);
    for (char *slash; parent && (slash = strrchr(parent, '/')); count++) {
        *slash = '\0';
        auto_close int existing = open_beneath(target, parent, O_PATH, 0);
        if (existing >= 0)
            break;
    }
    return count;
}

/* Bytes are counted as they come, holes included, whatever size the header claims. */
static int fill_file(struct unpacking *unpacking, int fd, const char *path)
{
    static char block[STREAM_CHUNK_BYTES];
    for (la_ssize_t count; (count = archive_read_data(unpacking->archive, block, sizeof block)) != 0;) {
        if (count < 0)
            return fail(unpacking);
        if (spend(unpacking, &unpacking->left.max_bytes, (uint64_t)count, "bytes") < 0)
            return -1;
        if (write_all(fd, block, (size_t)count) < 0)
            return error_errno(unpacking->err, "write '%s'", path);
    }
    return 0;
}

static int restore_file(struct unpacking *unpacking, struct archive_entry *entry, const char *path)
{
    const char *name;
    mode_t mode = (archive_entry_perm(entry) & ACCESSPERMS) | S_IRUSR | S_IWUSR;
    auto_close int parent = make_parent_beneath(unpacking->target, path, &name);
    auto_close int fd = parent < 0 ? -1 : open_beneath(parent, name, O_WRONLY | O_CREAT | O_EXCL, mode);
    if (fd < 0)
        return error_errno(unpacking->err, "create '%s'", path);
    if (fill_file(unpacking, fd, path) < 0)
        return -1;
    struct timespec modified = {.tv_sec = archive_entry_mtime(entry)};
    return futimens(fd, (struct timespec[]){modified, modified}) < 0
               ? error_errno(unpacking->err, "date '%s'", path)
               : 0;
}

static int restore(struct unpacking *unpacking, struct archive_entry *entry)
{
    char rooted[PATH_MAX];
    const char *given = archive_entry_pathname(entry);
    size_t length = (size_t)snprintf(rooted, sizeof rooted, "/%s", given ? given : "");
    if (length < sizeof rooted && rooted[length - 1] == '/')
        rooted[length - 1] = '\0';
    if (length >= sizeof rooted || !path_is_normal(rooted))
        return error_set(unpacking->err, EBADMSG, "it names a path outside its target");
    const char *path = rooted + 1;
    if (spend(unpacking, &unpacking->left.max_files, files_made_by(unpacking->target, path), "files") < 0)
        return -1;

    mode_t type = archive_entry_hardlink(entry) ? 0 : archive_entry_filetype(entry);
    if (type == AE_IFREG)
        return restore_file(unpacking, entry, path);
    if (type == AE_IFDIR) {
        auto_close int directory = make_directories_beneath(unpacking->target, path);
        return directory < 0 ? error_errno(unpacking->err, "create '%s'", path) : 0;
    }
    if (type != AE_IFLNK || !unpacking->left.allows_links || !archive_entry_symlink(entry))
        return error_set(unpacking->err, EBADMSG, "'%s' is neither a file nor a directory", path);
    const char *name;
    auto_close int parent = make_parent_beneath(unpacking->target, path, &name);
    if (parent < 0 || symlinkat(archive_entry_symlink(entry), parent, name) < 0)
        return error_errno(unpacking->err, "create '%s'", path);
    return 0;
}

static int restore_all(struct unpacking *unpacking, int snapshot, const char *key)
{
    struct archive *archive = unpacking->archive;
    if (stream_begin_reading(&unpacking->stream, snapshot, key) < 0 ||
        archive_read_support_format_tar(archive) != ARCHIVE_OK ||
        archive_read_support_filter_zstd(archive) != ARCHIVE_OK ||
        archive_read_open(archive, &unpacking->stream, NULL, read_block, NULL) != ARCHIVE_OK)
        return fail(unpacking);
    struct archive_entry *entry;
    for (int status; (status = archive_read_next_header(archive, &entry)) != ARCHIVE_EOF;) {
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return fail(unpacking);
        if (restore(unpacking, entry) < 0)
            return -1;
    }
    /* Only the last chunk proves that nothing was cut off. */
    ssize_t count = 1;
    while (count > 0)
        count = stream_read(&unpacking->stream);
    return count < 0 ? fail(unpacking) : 0;
}

int unpack(int snapshot, const char *key, int target, struct unpack_rules rules, struct error *err)
{
    struct unpacking unpacking = {.archive = archive_read_new(), .target = target, .left = rules, .err = err};
    unpacking.left.max_bytes = rules.max_bytes ? rules.max_bytes : UINT64_MAX;
    unpacking.left.max_files = rules.max_files ? rules.max_files : UINT64_MAX;
    int result = restore_all(&unpacking, snapshot, key);
    archive_read_free(unpacking.archive);
    return result;
}
