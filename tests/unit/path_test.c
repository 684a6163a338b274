#include "base/path.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>

#include <cmocka.h>

#include "scratch.h"

static void accepts_only_plain_absolute_paths(void **state)
{
    (void)state;
    const char *const normal[] = {"/a", "/a/b", "/...", "/.a/..b"};
    const char *const others[] = {"", "/", "a", "//a", "/a/", "/a//b", "/.", "/a/./b", "/a/..", "/../a"};
    for (size_t i = 0; i < COUNT_OF(normal); i++)
        assert_true(path_is_normal(normal[i]));
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(path_is_normal(others[i]));
}

static void compares_whole_parts(void **state)
{
    (void)state;
    assert_true(path_is_within("/usr", "/usr"));
    assert_true(path_is_within("/usr/lib", "/usr"));
    assert_true(path_is_within("/usr", "/"));
    assert_false(path_is_within("/usr2", "/usr"));
    assert_false(path_is_within("/usr", "/usr/lib"));
}

static void opens_nothing_outside_or_through_a_link(void **state)
{
    (void)state;
    auto_close int file = open_beneath(top, "file", O_CREAT | O_WRONLY, 0600);
    assert_int_equal(fcntl(file, F_GETFD), FD_CLOEXEC);
    assert_return_code(symlink("file", "top/link"), errno);
    assert_int_equal(open_beneath(top, "link", O_RDONLY, 0), -1);
    assert_int_equal(errno, ELOOP);
    assert_int_equal(open_beneath(top, "../outside/kept", O_RDONLY, 0), -1);
    assert_int_equal(errno, EXDEV);
    assert_int_equal(open_beneath(top, scratch_path, O_RDONLY, 0), -1);
    assert_int_equal(errno, EXDEV);
}

static void makes_missing_parents_and_names_the_rest(void **state)
{
    (void)state;
    const char *name;
    auto_close int parent = make_parent_beneath(top, "a/b/c", &name);
    assert_string_equal(name, "c");
    assert_return_code(mkdirat(parent, name, 0700), errno);
    assert_return_code(access("top/a/b/c", F_OK), errno);
}

static void makes_no_directory_outside(void **state)
{
    (void)state;
    assert_return_code(symlink("../outside", "top/link"), errno);
    const char *const paths[] = {"link/new", "../outside/new", "missing/../../outside/new"};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        assert_int_equal(make_directories_beneath(top, paths[i]), -1);
        assert_int_equal(access("outside/new", F_OK), -1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(accepts_only_plain_absolute_paths, set_up, tear_down),
        cmocka_unit_test_setup_teardown(compares_whole_parts, set_up, tear_down),
        cmocka_unit_test_setup_teardown(opens_nothing_outside_or_through_a_link, set_up, tear_down),
        cmocka_unit_test_setup_teardown(makes_missing_parents_and_names_the_rest, set_up, tear_down),
        cmocka_unit_test_setup_teardown(makes_no_directory_outside, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
