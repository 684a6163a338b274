#include "snapshot/pack.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>

#include "base/path.h"
#include "workspace/tree.h"

struct item {
    const char *path;
    mode_t mode; /* with its type */
    time_t modified_s;
    int64_t size;
    const char *target;
};

static la_ssize_t write_block(struct archive *archive, void *stream, const void *data, size_t length)
{
    (void)archive;
    return stream_write(stream, data, length) < 0 ? -1 : (la_ssize_t)length;
}

static int fail(struct pack *pack, struct error *err)
{
    const char *cause =
        pack->stream.err.text[0] ? pack->stream.err.text : archive_error_string(pack->archive);
    return error_set(err, EIO, "%s", cause ? cause : "cannot write the snapshot");
}

int pack_begin(struct pack *pack, int fd, const char *key, struct error *err)
{
    pack->archive = archive_write_new();
    if (stream_begin_writing(&pack->stream, fd, key) < 0 ||
        archive_write_set_format_pax_restricted(pack->archive) != ARCHIVE_OK ||
        archive_write_set_format_option(pack->archive, "pax", "hdrcharset", "BINARY") != ARCHIVE_OK ||
        archive_write_set_bytes_in_last_block(pack->archive, 1) != ARCHIVE_OK ||
        (key[0] && archive_write_add_filter_zstd(pack->archive) != ARCHIVE_OK) ||
        archive_write_open(pack->archive, &pack->stream, NULL, write_block, NULL) != ARCHIVE_OK)
        return fail(pack, err);
    return 0;
}

static int add_header(struct pack *pack, struct item item, struct error *err)
{
    struct archive_entry *entry = archive_entry_new();
    archive_entry_copy_pathname(entry, item.path);
    archive_entry_set_mode(entry, item.mode & ~(mode_t)(S_ISUID | S_ISGID));
    archive_entry_set_mtime(entry, item.modified_s, 0);
    archive_entry_set_size(entry, item.size);
    if (item.target)
        archive_entry_copy_symlink(entry, item.target);
    int status = archive_write_header(pack->archive, entry);
    archive_entry_free(entry);
    return status < ARCHIVE_WARN ? fail(pack, err) : 0;
}

static int add_file(struct pack *pack, struct item item, int fd, struct error *err)
{
    static char block[STREAM_CHUNK_BYTES];
    struct stat status;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return error_set(err, EINVAL, "'%s' is not a regular file", item.path);
    item.size = status.st_size;
    if (add_header(pack, item, err) < 0)
        return -1;
    for (off_t done = 0; done < item.size;) {
        ssize_t count = pread(fd, block, sizeof block, done);
        if (count <= 0)
            return count < 0 ? error_errno(err, "read '%s'", item.path)
                             : error_set(err, EIO, "'%s' shrank while it was read", item.path);
        if (archive_write_data(pack->archive, block, (size_t)count) < 0)
            return fail(pack, err);
        done += count;
    }
    return 0;
}

struct tree {
    struct pack *pack;
    int root;
    struct error *err;
};

static int add_from_tree(void *data, const char *path, const struct stat *status)
{
    const struct tree *tree = data;
    if (!S_ISREG(status->st_mode))
        return 0;
    auto_close int fd = open_beneath(tree->root, path, O_RDONLY | O_NONBLOCK, 0);
    struct item item = {.path = path, .mode = status->st_mode, .modified_s = status->st_mtime};
    return fd < 0 ? -1 : add_file(tree->pack, item, fd, tree->err) < 0;
}

static int add_tree(struct pack *pack, int root, struct error *err)
{
    int result = tree_walk(root, ".", add_from_tree, &(struct tree){pack, root, err});
    return result < 0 ? error_errno(err, "read the files") : -result;
}

int pack_add(struct pack *pack, const struct message *request, struct error *err)
{
    mode_t permissions = (mode_t)message_number(request, "mode") & ALLPERMS;
    struct item item = {.path = message_text(request, "path"),
                        .mode = S_IFREG | permissions,
                        .modified_s = (time_t)message_number(request, "modified_s")};
    struct field data;
    if (message_is(request, "tree") && request->fd_count == 1)
        return add_tree(pack, request->fds[0], err);
    if (message_is(request, "put") && request->fd_count == 1)
        return add_file(pack, item, request->fds[0], err);
    if (message_is(request, "put") && message_find(request, "data", &data)) {
        item.size = (int64_t)data.length;
        if (add_header(pack, item, err) < 0)
            return -1;
        return archive_write_data(pack->archive, data.value, data.length) < 0 ? fail(pack, err) : 0;
    }
    if (message_is(request, "link")) {
        item.mode = S_IFLNK | ACCESSPERMS;
        item.target = message_text(request, "target");
    } else if (message_is(request, "directory")) {
        item.mode = S_IFDIR | (permissions ? permissions : 0755);
    } else {
        return error_set(err, EINVAL, "a snapshot does not take this '%s'", message_text(request, "type"));
    }
    return add_header(pack, item, err);
}

int pack_finish(struct pack *pack, struct error *err)
{
    bool is_whole =
        archive_write_close(pack->archive) == ARCHIVE_OK && stream_end_writing(&pack->stream) == 0;
    int result = is_whole ? 0 : fail(pack, err);
    archive_write_free(pack->archive);
    pack->archive = NULL;
    return result;
}
