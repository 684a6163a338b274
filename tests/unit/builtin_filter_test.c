#include "base/builtin_filter.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <cmocka.h>

#include "base/message.h"

/* The workers' own, each under another name; see make/filters.mk. */
extern const struct builtin_filter files_filter, diff_filter, commit_filter, snapshot_filter;

static const struct builtin_filter *const lists[] = {&files_filter, &diff_filter, &commit_filter,
                                                     &snapshot_filter};

/* Makes a call in a confined child, with arguments that could do nothing. Returns what the child reported, or
 * an empty message if the call was made. */
static struct message report_of(const struct builtin_filter *list, long call, long second, long third)
{
    int ends[2];
    assert_return_code(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), errno);
    pid_t child = fork();
    assert_return_code(child, errno);
    if (child == 0) {
        struct error err;
        if (dup2(ends[1], STDIN_FILENO) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
            builtin_filter_confine_worker(list, &err) < 0)
            abort();
        syscall(call, -1L, second, third, -1L, -1L, -1L);
        _exit(EXIT_SUCCESS);
    }
    close(ends[1]);
    struct message report = {0};
    bool was_stopped = message_read(ends[0], &report, 4096) == TRANSFER_DONE;
    close(ends[0]);
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    assert_int_equal(WEXITSTATUS(status), was_stopped ? EXIT_FAILURE : EXIT_SUCCESS);
    if (!was_stopped)
        message_free(&report);
    return report;
}

static bool stops(const struct builtin_filter *list, long call, long second, long third)
{
    auto_message struct message report = report_of(list, call, second, third);
    return message_is(&report, "failed");
}

static void no_worker_reaches_beyond_its_files(void **state)
{
    (void)state;
    const long calls[] = {SYS_execve,  SYS_execveat,   SYS_clone,      SYS_clone3, SYS_socket,
                          SYS_connect, SYS_ptrace,     SYS_mount,      SYS_fsopen, SYS_open_tree,
                          SYS_chroot,  SYS_unshare,    SYS_setns,      SYS_bpf,    SYS_io_uring_setup,
                          SYS_keyctl,  SYS_pidfd_open, SYS_move_mount, SYS_seccomp};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (size_t k = 0; k < COUNT_OF(calls); k++)
            assert_true(stops(lists[i], calls[k], -1, -1));
        assert_true(stops(lists[i], SYS_kill, 0, 0));
        assert_true(stops(lists[i], SYS_fcntl, F_SETOWN, 0));
        assert_false(stops(lists[i], SYS_fcntl, F_GETFL, 0));
        assert_true(stops(lists[i], SYS_mprotect, 0, PROT_READ | PROT_EXEC));
        assert_false(stops(lists[i], SYS_mprotect, 0, PROT_READ | PROT_WRITE));
    }
}

static void each_has_a_list_of_its_own(void **state)
{
    (void)state;
    assert_false(stops(&commit_filter, SYS_unlinkat, 0, 0));
    assert_true(stops(&diff_filter, SYS_unlinkat, 0, 0));
    assert_true(stops(&files_filter, SYS_open_by_handle_at, 0, 0));
}

static void a_refused_call_is_named_with_its_list(void **state)
{
    (void)state;
    auto_message struct message report = report_of(&diff_filter, SYS_socket, -1, -1);
    assert_non_null(strstr(message_text(&report, "text"), "'socket', which seccomp/workers/diff.lua"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_worker_reaches_beyond_its_files),
        cmocka_unit_test(each_has_a_list_of_its_own),
        cmocka_unit_test(a_refused_call_is_named_with_its_list),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
