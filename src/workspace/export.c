#include "workspace/export.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/directory.h"
#include "base/io.h"
#include "base/path.h"

enum { CHUNK_BYTES = 64 * 1024, MAX_BACKUP_NUMBER = 1000 * 1000 * 1000 };

/* A file that is being written. It has no name if the filesystem can do without, so that a host that is
 * killed leaves nothing behind. */
struct draft {
    int parent;
    int file;
    struct unique_name name; /* empty while it has none */
};

static void draft_close(struct draft *draft)
{
    int cause = errno;
    if (draft->name.text[0])
        unlinkat(draft->parent, draft->name.text, 0);
    close_fd(&draft->file);
    errno = cause;
}

static int draft_open(struct draft *draft, mode_t mode)
{
    draft->file = openat(draft->parent, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    if (draft->file >= 0 || errno != EOPNOTSUPP)
        return draft->file;
    draft->name = unique_name();
    return draft->file = open_beneath(draft->parent, draft->name.text, O_WRONLY | O_CREAT | O_EXCL, mode);
}

static int draft_link(const struct draft *draft, const char *name)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", draft->file);
    return linkat(AT_FDCWD, path, draft->parent, name, AT_SYMLINK_FOLLOW);
}

/* Only a rename can replace a file in one step, and that needs a name for the moment before. */
static int draft_publish(struct draft *draft, const char *name)
{
    if (!draft->name.text[0]) {
        int linked = draft_link(draft, name);
        if (linked == 0 || errno != EEXIST)
            return linked;
        draft->name = unique_name();
        if (draft_link(draft, draft->name.text) < 0)
            return -1;
    }
    if (close(take_fd(&draft->file)) < 0 ||
        renameat(draft->parent, draft->name.text, draft->parent, name) < 0)
        return -1;
    draft->name.text[0] = '\0';
    return 0;
}

/* 0 if there is none, or if the directory cannot be listed. */
static unsigned last_backup(int parent, const char *name)
{
    auto_directory DIR *listing = directory_open(parent, ".");
    size_t length = strlen(name);
    unsigned last = 0;
    for (const struct dirent *entry; listing && directory_next(listing, &entry) > 0;) {
        if (strncmp(entry->d_name, name, length) != 0 || strncmp(entry->d_name + length, ".~", 2) != 0)
            continue;
        char *end;
        unsigned long number = strtoul(entry->d_name + length + 2, &end, 10);
        if (strcmp(end, "~") == 0 && number > last && number < MAX_BACKUP_NUMBER)
            last = (unsigned)number;
    }
    return last;
}

/* As `cp --backup=numbered` names them. A link is best, because the file then never lacks its name. */
static int keep_backup(int parent, const char *name, struct export_outcome *outcome)
{
    for (unsigned number = last_backup(parent, name) + 1;; number++) {
        auto_free char *backup = NULL;
        if (asprintf(&backup, "%s.~%u~", name, number) < 0)
            return -1;
        if (linkat(parent, name, parent, backup, 0) == 0 ||
            (errno != EEXIST && renameat2(parent, name, parent, backup, RENAME_NOREPLACE) == 0)) {
            outcome->backup = number;
            return 0;
        }
        if (errno != EEXIST)
            return -1;
    }
}

int export_file(int source, int root, const char *path, bool keeps_old, struct export_outcome *outcome,
                struct error *err)
{
    const char *name;
    auto_close int parent = make_parent_beneath(root, path, &name);
    if (parent < 0)
        return error_errno(err, "create the directory for '%s'", path);

    struct stat old;
    bool replaces = fstatat(parent, name, &old, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISDIR(old.st_mode);
    __attribute__((cleanup(draft_close))) struct draft draft = {.parent = parent, .file = -1};
    *outcome = (struct export_outcome){.replaced = replaces};
    if (draft_open(&draft, replaces && S_ISREG(old.st_mode) ? old.st_mode & 0777 : 0666) < 0)
        return error_errno(err, "create '%s'", path);
    if (lseek(source, 0, SEEK_SET) < 0 || copy_all(source, draft.file) < 0)
        return error_errno(err, "write '%s'", path);
    if (replaces && keeps_old && keep_backup(parent, name, outcome) < 0)
        return error_errno(err, "keep a backup of '%s'", path);
    if (draft_publish(&draft, name) == 0)
        return 0;
    return outcome->backup ? error_errno(err, "write '%s' after keeping the old one as '%s.~%u~'", path, path,
                                         outcome->backup)
                           : error_errno(err, "write '%s'", path);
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
