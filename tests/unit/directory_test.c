/* A failed read of a directory must not pass for its end. */
#include <fcntl.h>
#include <seccomp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/wait.h>

#include <cmocka.h>

#include "workspace/tree.h"

static int measure(const char *path)
{
    struct tree_size size;
    return tree_measure(AT_FDCWD, path, &size);
}

static int clear(const char *path)
{
    return tree_clear(AT_FDCWD, path);
}

static int require_empty(const char *path)
{
    return tree_is_empty(AT_FDCWD, path) ? 0 : -1;
}

/* Returns the errno of `action`, or 0, in a child for which the kernel fails every read of a directory. */
static int error_on_a_bad_disk(int (*action)(const char *path), const char *path)
{
    pid_t child = fork();
    if (child == 0) {
        scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
        if (seccomp_rule_add(filter, SCMP_ACT_ERRNO(EIO), SCMP_SYS(getdents64), 0) < 0 ||
            seccomp_load(filter) < 0)
            abort();
        _exit(action(path) < 0 ? errno : 0);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void assert_needs_to_read(int (*action)(const char *path))
{
    char path[] = "/tmp/airlock-unit-XXXXXX";
    assert_non_null(mkdtemp(path));
    assert_return_code(chdir("/tmp"), errno);
    const char *name = path + sizeof "/tmp";
    assert_return_code(action(name), errno);
    assert_int_equal(error_on_a_bad_disk(action, name), EIO);
    assert_return_code(rmdir(path), errno);
}

static void a_walk_fails(void **state)
{
    (void)state;
    assert_needs_to_read(measure);
}

static void a_clearing_fails(void **state)
{
    (void)state;
    assert_needs_to_read(clear);
}

static void it_does_not_count_as_empty(void **state)
{
    (void)state;
    assert_needs_to_read(require_empty);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_walk_fails),
        cmocka_unit_test(a_clearing_fails),
        cmocka_unit_test(it_does_not_count_as_empty),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
