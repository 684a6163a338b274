#include "sandbox/filter.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cmocka.h>

enum { NEWEST_CALL = 456 };

/* Makes `call` in a filtered child, and gives its errno or 0. getppid ignores its arguments, but
 * the filter sees them. */
static int errno_under(struct filter_rule rule, uint32_t newest_call, long call, uint64_t argument)
{
    auto_buffer struct buffer program = {0};
    struct error err;
    assert_int_equal(filter_compile(&rule, 1, newest_call, FILTER_ALLOW, &program, &err), 0);
    pid_t child = fork();
    assert_return_code(child, errno);
    if (child == 0) {
        struct sock_fprog loaded = {program.length / sizeof(struct sock_filter), (void *)program.data};
        if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &loaded) < 0)
            abort();
        _exit(syscall(call, 0L, argument) < 0 ? errno : 0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static bool refuses(enum filter_test test, uint64_t value, uint64_t argument)
{
    struct filter_rule rule = {.call = "getppid", .error = EIO, .test = test, .argument = 1, .value = value};
    return errno_under(rule, NEWEST_CALL, SYS_getppid, argument) == EIO;
}

static void refuses_the_named_call_and_no_other(void **state)
{
    (void)state;
    struct filter_rule rule = {.call = "getppid", .error = EROFS};
    assert_int_equal(errno_under(rule, NEWEST_CALL, SYS_getppid, 0), EROFS);
    assert_int_equal(errno_under(rule, NEWEST_CALL, SYS_getuid, 0), 0);
}

static void tests_an_argument_whatever_its_high_bits(void **state)
{
    (void)state;
    const uint64_t high = 1ULL << 32;
    assert_true(refuses(FILTER_EQUALS, 5, 5));
    assert_true(refuses(FILTER_EQUALS, 5, high | 5));
    assert_false(refuses(FILTER_EQUALS, 5, 7));
    assert_true(refuses(FILTER_ABOVE, 5, 6));
    assert_true(refuses(FILTER_ABOVE, 5, high | 6));
    assert_false(refuses(FILTER_ABOVE, 5, 5));
    assert_true(refuses(FILTER_HAS_BITS, 6, high | 7));
    assert_false(refuses(FILTER_HAS_BITS, 6, 5));
}

static void answers_enosys_above_the_newest_call(void **state)
{
    (void)state;
    struct filter_rule rule = {.call = "getppid", .error = EIO};
    assert_int_not_equal(errno_under(rule, SYS_getrandom, SYS_getrandom, 0), ENOSYS);
    assert_int_equal(errno_under(rule, SYS_getrandom - 1, SYS_getrandom, 0), ENOSYS);
}

static void rejects_an_unknown_call_but_not_one_of_another_architecture(void **state)
{
    (void)state;
    auto_buffer struct buffer program = {0};
    struct error err;
    struct filter_rule rule = {.call = "ptraec", .error = EPERM};
    assert_int_equal(filter_compile(&rule, 1, NEWEST_CALL, FILTER_ALLOW, &program, &err), -1);
    assert_int_equal(err.number, EINVAL);
    rule.call = "s390_runtime_instr";
    assert_int_equal(filter_compile(&rule, 1, NEWEST_CALL, FILTER_ALLOW, &program, &err), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refuses_the_named_call_and_no_other),
        cmocka_unit_test(tests_an_argument_whatever_its_high_bits),
        cmocka_unit_test(answers_enosys_above_the_newest_call),
        cmocka_unit_test(rejects_an_unknown_call_but_not_one_of_another_architecture),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
