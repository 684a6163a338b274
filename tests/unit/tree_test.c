#include "workspace/tree.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "scratch.h"

static void nest(const char *name, int depth, mode_t mode)
{
    auto_close int current = dup(top);
    for (int i = 0; i < depth; i++) {
        auto_close int parent = take_fd(&current);
        assert_return_code(mkdirat(parent, name, 0700), errno);
        current = openat(parent, name, O_RDONLY | O_DIRECTORY);
        assert_return_code(fchmod(parent, mode), errno);
    }
}

static struct tree_size measure(void)
{
    struct tree_size size;
    assert_return_code(tree_measure(AT_FDCWD, "top", &size), errno);
    return size;
}

static void assert_unmeasurable(void)
{
    struct tree_size size;
    assert_int_equal(tree_measure(AT_FDCWD, "top", &size), -1);
    assert_int_equal(errno, ENAMETOOLONG);
}

static void clear(void)
{
    assert_return_code(tree_clear(AT_FDCWD, "top"), errno);
    assert_true(tree_is_empty(AT_FDCWD, "top"));
}

static int stop_at(void *wanted, const char *path, const struct stat *status)
{
    (void)status;
    return strcmp(path, wanted) == 0 ? 7 : 0;
}

static void gives_relative_paths_until_the_visitor_stops(void **state)
{
    (void)state;
    nest("d", 3, 0700);
    assert_false(tree_is_empty(AT_FDCWD, "top"));
    assert_int_equal(tree_walk(AT_FDCWD, "top", stop_at, "d/d"), 7);
    assert_int_equal(tree_walk(AT_FDCWD, "top", stop_at, "other"), 0);
}

static void charges_nothing_for_holes_or_hard_links(void **state)
{
    (void)state;
    assert_return_code(create_file_beneath(top, "file", 0600, "x", 1), errno);
    assert_return_code(truncate("top/file", 1 << 26), errno);
    uint64_t bytes = measure().bytes;
    assert_in_range(bytes, 1, 1 << 22);
    assert_return_code(link("top/file", "top/twin"), errno);
    assert_int_equal(measure().bytes, bytes);
    assert_int_equal(measure().files, 2);
}

static void follows_no_link(void **state)
{
    (void)state;
    assert_return_code(symlink("../outside", "top/link"), errno);
    assert_int_equal(measure().files, 1);
    assert_int_equal(tree_clear(top, "link"), -1);
    clear();
    assert_return_code(access("outside/kept", F_OK), errno);
}

static void measures_to_the_depth_limit_and_no_further(void **state)
{
    (void)state;
    nest("a", TREE_MAX_DEPTH, 0700);
    assert_int_equal(measure().files, TREE_MAX_DEPTH);
    nest("b", TREE_MAX_DEPTH + 1, 0700);
    assert_unmeasurable();
}

static void does_not_measure_an_overlong_path(void **state)
{
    (void)state;
    char name[251] = {0};
    memset(name, 'n', sizeof name - 1);
    nest(name, 20, 0700);
    assert_unmeasurable();
}

static void measures_locked_directories(void **state)
{
    (void)state;
    nest("d", 4, 0);
    assert_int_equal(faccessat(top, "d", F_OK, AT_EACCESS), -1);
    assert_int_equal(measure().files, 4);
}

static void clears_a_very_deep_locked_tree(void **state)
{
    (void)state;
    /* The name is also the first that clearing gives to a directory it moves. */
    nest("deep-0", 10 * TREE_MAX_DEPTH, 0);
    clear();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(gives_relative_paths_until_the_visitor_stops, set_up, tear_down),
        cmocka_unit_test_setup_teardown(charges_nothing_for_holes_or_hard_links, set_up, tear_down),
        cmocka_unit_test_setup_teardown(follows_no_link, set_up, tear_down),
        cmocka_unit_test_setup_teardown(measures_to_the_depth_limit_and_no_further, set_up, tear_down),
        cmocka_unit_test_setup_teardown(does_not_measure_an_overlong_path, set_up, tear_down),
        cmocka_unit_test_setup_teardown(measures_locked_directories, set_up, tear_down),
        cmocka_unit_test_setup_teardown(clears_a_very_deep_locked_tree, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
