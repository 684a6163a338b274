#include "snapshot/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include <cmocka.h>

#include "scratch.h"
#include "snapshot/pack.h"

#define KEY "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"

enum { LARGE_BYTES = 3 * STREAM_CHUNK_BYTES };

static const struct unpack_rules lenient = {.allows_links = true};

struct member {
    const char *path;
    mode_t mode;
    const char *target; /* of a symbolic link, or of a hard link if the mode is a file's */
    size_t size;
};

/* Written by libarchive alone, so that it can hold what our own packing would not. */
static int archive_of(const struct member *members)
{
    int fd = memfd_create("archive", MFD_CLOEXEC);
    struct archive *archive = archive_write_new();
    archive_write_set_format_pax(archive);
    assert_int_equal(archive_write_open_fd(archive, fd), ARCHIVE_OK);
    for (; members->path; members++) {
        struct archive_entry *entry = archive_entry_new();
        archive_entry_set_pathname(entry, members->path);
        archive_entry_set_mode(entry, members->mode);
        archive_entry_set_size(entry, (int64_t)members->size);
        if (members->target)
            (S_ISLNK(members->mode) ? archive_entry_set_symlink
                                    : archive_entry_set_hardlink)(entry, members->target);
        assert_int_equal(archive_write_header(archive, entry), ARCHIVE_OK);
        archive_entry_free(entry);
    }
    archive_write_free(archive);
    return fd;
}

/* Returns 0 or the error's number. */
static int restore(int snapshot, const char *key, struct unpack_rules rules)
{
    struct error err;
    assert_return_code(tree_clear(top, "."), errno);
    return unpack(snapshot, key, top, rules, &err) < 0 ? err.number : 0;
}

static int restore_members(const struct member *members, struct unpack_rules rules)
{
    auto_close int snapshot = archive_of(members);
    return restore(snapshot, "", rules);
}

#define RESTORE(rules, ...) restore_members((const struct member[]){__VA_ARGS__, {0}}, rules)

static void writes_nothing_outside_its_target(void **state)
{
    (void)state;
    char absolute[64];
    snprintf(absolute, sizeof absolute, "%s/outside/new", scratch_path);
    assert_int_equal(RESTORE(lenient, {.path = "inside/new", .mode = S_IFREG}), 0);
    assert_int_equal(RESTORE(lenient, {.path = "../outside/new", .mode = S_IFREG}), EBADMSG);
    assert_int_equal(RESTORE(lenient, {.path = absolute, .mode = S_IFREG}), EBADMSG);
    assert_int_equal(
        RESTORE(lenient, {"link", S_IFLNK, "../outside", 0}, {.path = "link/new", .mode = S_IFREG}), ELOOP);
    assert_int_equal(RESTORE(lenient, {"link", S_IFLNK, "../outside/kept", 0}, {"link", S_IFREG, NULL, 9}),
                     EEXIST);
    struct stat kept;
    assert_return_code(stat("outside/kept", &kept), errno);
    assert_int_equal(kept.st_size, 1);
    assert_int_equal(access("outside/new", F_OK), -1);
}

static void makes_only_plain_files(void **state)
{
    (void)state;
    assert_int_equal(RESTORE(lenient, {"hard", S_IFREG, "../outside/kept", 0}), EBADMSG);
    assert_int_equal(RESTORE(lenient, {.path = "pipe", .mode = S_IFIFO}), EBADMSG);
    assert_int_equal(RESTORE((struct unpack_rules){0}, {"link", S_IFLNK, "x", 0}), EBADMSG);
    assert_int_equal(RESTORE(lenient, {.path = "program", .mode = S_IFREG | 06700}), 0);
    struct stat program;
    assert_return_code(stat("top/program", &program), errno);
    assert_int_equal(program.st_mode & ALLPERMS, 0700);
}

static void stops_at_the_quota(void **state)
{
    (void)state;
    const struct unpack_rules rules = {.max_bytes = 1000, .max_files = 3};
    assert_int_equal(RESTORE(rules, {"a", S_IFREG, NULL, 600}, {"b/c", S_IFREG, NULL, 400}), 0);
    assert_int_equal(RESTORE(rules, {"a", S_IFREG, NULL, 600}, {"b", S_IFREG, NULL, LARGE_BYTES}), EDQUOT);
    struct stat cut;
    assert_return_code(stat("top/b", &cut), errno);
    assert_in_range(cut.st_size, 0, 400);
    assert_int_equal(RESTORE(rules, {.path = "a/b/c/d", .mode = S_IFREG}), EDQUOT);
    assert_true(tree_is_empty(top, "."));
}

static int sealed_snapshot(void)
{
    static struct pack pack;
    static unsigned char noise[LARGE_BYTES];
    struct error err;
    int fd = memfd_create("sealed", MFD_CLOEXEC);
    assert_return_code(pack_begin(&pack, fd, KEY, &err), 0);
    randombytes_buf(noise, sizeof noise);
    auto_message struct message put = message_new("put");
    message_add_text(&put, "path", "not UTF-8 \xff");
    message_add(&put, "data", noise, sizeof noise);
    assert_return_code(pack_add(&pack, &put, &err), 0);
    assert_return_code(pack_finish(&pack, &err), 0);
    return fd;
}

static void notices_any_change_to_a_sealed_one(void **state)
{
    (void)state;
    auto_close int snapshot = sealed_snapshot();
    struct stat restored;
    assert_int_equal(restore(snapshot, KEY, lenient), 0);
    assert_return_code(stat("top/not UTF-8 \xff", &restored), errno);
    assert_int_equal(restored.st_size, LARGE_BYTES);

    char other_key[] = KEY;
    other_key[0] = 'f';
    assert_int_equal(restore(snapshot, other_key, lenient), EBADMSG);
    assert_int_equal(restore(snapshot, "", lenient), EBADMSG);
    off_t size = lseek(snapshot, 0, SEEK_END);
    for (off_t length = size - 1; length > 0; length /= 2) {
        assert_return_code(ftruncate(snapshot, length), errno);
        assert_int_equal(restore(snapshot, KEY, lenient), EBADMSG);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(writes_nothing_outside_its_target, set_up, tear_down),
        cmocka_unit_test_setup_teardown(makes_only_plain_files, set_up, tear_down),
        cmocka_unit_test_setup_teardown(stops_at_the_quota, set_up, tear_down),
        cmocka_unit_test_setup_teardown(notices_any_change_to_a_sealed_one, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
