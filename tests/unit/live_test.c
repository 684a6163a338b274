/* The parts of a session's file calls that a black-box test cannot steer: chunk borders, the clock, and
 * older kernels. */
#include <seccomp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#include <cmocka.h>

#include "scratch.h"
#include "workspace/live/copy.h"
#include "workspace/live/deadline.h"
#include "workspace/live/draft.h"
#include "workspace/live/mode.h"
#include "workspace/live/pattern.h"
#include "workspace/live/remove.h"
#include "workspace/live/text.h"

enum { CHUNK_BYTES = 64 * 1024, FCHMODAT2 = 452 };

static struct stat status_of(int directory, const char *name)
{
    struct stat status;
    assert_return_code(fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW), errno);
    return status;
}

static void patterns_match_whole_names_by_character(void **state)
{
    (void)state;
    static const char *const same[][2] = {
        {"*", ".a"},         {"**.c", "x.c"}, {"?", "é"},         {"[à-ü]", "é"},
        {"[^a]", "b"},       {"\\*", "*"},    {"[\\]]", "]"},     {"[!a]", "!"},
        {"a*b*c", "abbcbc"}, {"?", "\xff"},   {"{a,b}", "{a,b}"}, {"[*]", "*"},
    };
    static const char *const different[][2] = {
        {"??", "é"},    {"[^a]", "a"},
        {"\\*", "a"},   {"*.c", "x.C"},
        {"a", "ab"},    {"ab", "a"},
        {"{a,b}", "a"}, {"*a*a*a*a*a*a*a*a*a*a*a*a*b", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"},
    };
    for (size_t i = 0; i < COUNT_OF(same); i++)
        assert_true(pattern_is_valid(same[i][0]) && pattern_matches(same[i][0], same[i][1]));
    for (size_t i = 0; i < COUNT_OF(different); i++)
        assert_true(pattern_is_valid(different[i][0]) && !pattern_matches(different[i][0], different[i][1]));
}

static void malformed_patterns_are_found(void **state)
{
    (void)state;
    static const char *const malformed[] = {"[",    "[]",   "[a",  "[^",  "[a-",
                                            "[a-]", "[-a]", "a\\", "[\\", "x*["};
    for (size_t i = 0; i < COUNT_OF(malformed); i++)
        assert_false(pattern_is_valid(malformed[i]));
}

static void replace_finds_a_match_across_any_chunk_border(void **state)
{
    (void)state;
    const struct field old = {.value = "abab", .length = 4};
    const struct field new = {.value = "X", .length = 1};
    for (off_t at = CHUNK_BYTES - 8; at < CHUNK_BYTES + 8; at++) {
        auto_close int source = memfd_create("source", 0);
        auto_close int result = memfd_create("result", 0);
        assert_int_equal(pwrite(source, "abababababa", 11, at), 11);
        struct spool out = {.fd = result, .limit = UINT64_MAX};
        uint64_t count;
        assert_return_code(text_replace(source, &old, &new, &out, &count), errno);
        assert_return_code(spool_finish(&out), errno);
        char tail[16] = {0};
        assert_int_equal(pread(result, tail, sizeof tail, at), 5);
        assert_string_equal(tail, "XXaba");
        assert_int_equal(count, 2);
    }
}

static void a_copied_tree_keeps_holes_and_links_and_loses_set_id_bits(void **state)
{
    (void)state;
    const off_t terabyte = (off_t)1 << 40;
    assert_return_code(create_file_beneath(top, "a/sparse", 0600, "x", 1), errno);
    assert_return_code(truncate("top/a/sparse", terabyte), errno);
    assert_return_code(chmod("top/a/sparse", 06755), errno);
    assert_return_code(symlink("../../outside", "top/a/link"), errno);
    assert_return_code(mkfifo("top/a/fifo", 0600), errno);
    assert_return_code(copy_tree(top, "a", top, "b"), errno);
    assert_int_equal(status_of(top, "b/sparse").st_mode, S_IFREG | 0755);
    assert_int_equal(status_of(top, "b/sparse").st_size, terabyte);
    assert_true(S_ISLNK(status_of(top, "b/link").st_mode));
    assert_true(S_ISFIFO(status_of(top, "b/fifo").st_mode));
}

static void a_draft_is_invisible_until_it_is_published(void **state)
{
    (void)state;
    auto_close int draft = draft_open(top);
    assert_return_code(write_all(draft, "abc", 3), errno);
    assert_true(tree_is_empty(top, "."));
    assert_return_code(draft_publish(draft, top, "a", 06750), errno);
    assert_int_equal(status_of(top, "a").st_mode, S_IFREG | 0750);
    assert_int_equal(status_of(top, "a").st_size, 3);
    assert_return_code(unlinkat(top, "a", 0), errno);
    assert_true(tree_is_empty(top, "."));
}

static void a_draft_that_cannot_be_published_leaves_nothing(void **state)
{
    (void)state;
    auto_close int draft = draft_open(top);
    assert_return_code(mkdirat(top, "a", 0700), errno);
    assert_int_equal(draft_publish(draft, top, "a", 0644), -1);
    assert_int_equal(errno, EISDIR);
    assert_return_code(unlinkat(top, "a", AT_REMOVEDIR), errno);
    assert_true(tree_is_empty(top, "."));
}

static void a_mode_changes_on_a_locked_file_but_never_through_a_link(void **state)
{
    (void)state;
    assert_return_code(create_file_beneath(top, "locked", 0, "", 0), errno);
    assert_return_code(symlink("../outside/kept", "top/link"), errno);
    assert_int_equal(mode_change(top, "link", 0777), -1);
    assert_int_equal(status_of(AT_FDCWD, "outside/kept").st_mode, S_IFREG | 0600);
    assert_int_equal(mode_change(top, "locked", 04755), -1);
    assert_return_code(mode_change(top, "locked", 0640), errno);
    assert_int_equal(status_of(top, "locked").st_mode, S_IFREG | 0640);
}

/* Lasts for the rest of the process. */
static int pretend_linux_6_1(void **state)
{
    (void)state;
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), FCHMODAT2, 0) ||
                 seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOENT), SYS_linkat, 0) || seccomp_load(filter);
    seccomp_release(filter);
    return result ? -1 : 0;
}

static time_t clock_s;

/* The linker sends the calls here. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    (void)clock;
    *time = (struct timespec){.tv_sec = clock_s};
    return 0;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void a_copy_or_removal_gives_up_after_120_seconds(void **state)
{
    (void)state;
    assert_return_code(mkdirat(top, "tree", S_IRWXU), errno);
    clock_s += 119;
    assert_return_code(copy_tree(top, "tree", top, "copy"), errno);
    clock_s++;
    assert_true(copy_tree(top, "tree", top, "late") < 0 && errno == ETIMEDOUT);
    assert_true(remove_tree(top, "tree") < 0 && errno == ETIMEDOUT);
    deadline_renew();
    assert_return_code(remove_tree(top, "tree"), errno);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patterns_match_whole_names_by_character),
        cmocka_unit_test(malformed_patterns_are_found),
        cmocka_unit_test(replace_finds_a_match_across_any_chunk_border),
        cmocka_unit_test_setup_teardown(a_copied_tree_keeps_holes_and_links_and_loses_set_id_bits, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_copy_or_removal_gives_up_after_120_seconds, set_up, tear_down),
    };
    const struct CMUnitTest on_each_kernel[] = {
        cmocka_unit_test_setup_teardown(a_draft_is_invisible_until_it_is_published, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_draft_that_cannot_be_published_leaves_nothing, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_mode_changes_on_a_locked_file_but_never_through_a_link, set_up,
                                        tear_down),
    };
    deadline_renew();
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    failures += cmocka_run_group_tests(on_each_kernel, NULL, NULL);
    return failures + cmocka_run_group_tests(on_each_kernel, pretend_linux_6_1, NULL);
}
