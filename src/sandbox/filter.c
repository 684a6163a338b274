#include "sandbox/filter.h"

#include <linux/filter.h>
#include <seccomp.h>
#include <sys/mman.h>

enum { OPTIMIZE_AS_BINARY_TREE = 2 };

static void release_context(scmp_filter_ctx *context)
{
    seccomp_release(*context);
}

static struct scmp_arg_cmp comparison_for(const struct filter_rule *rule)
{
    if (rule->test == FILTER_ABOVE)
        return (struct scmp_arg_cmp){rule->argument, SCMP_CMP_GT, rule->value, 0};
    uint64_t mask = rule->test == FILTER_EQUALS ? UINT32_MAX : rule->value;
    return (struct scmp_arg_cmp){rule->argument, SCMP_CMP_MASKED_EQ, mask, rule->value};
}

static int add_rule(scmp_filter_ctx context, const struct filter_rule *rule, struct error *err)
{
    int number = seccomp_syscall_resolve_name(rule->call);
    if (number == __NR_SCMP_ERROR)
        return error_set(err, EINVAL, "'%s' is not a system call that libseccomp knows", rule->call);
    if (number < 0) /* this architecture does not have it */
        return 0;
    struct scmp_arg_cmp comparison = comparison_for(rule);
    uint32_t action = rule->error ? SCMP_ACT_ERRNO(rule->error) : SCMP_ACT_ALLOW;
    errno = -seccomp_rule_add_array(context, action, number, rule->test != FILTER_ALWAYS, &comparison);
    return errno ? error_errno(err, "add the rule for '%s'", rule->call) : 0;
}

/* libseccomp cannot express a range of call numbers. BPF jumps are relative, so its program can follow this.
 */
static void append_guard(struct buffer *program, uint32_t newest_call)
{
    const struct sock_filter guard[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, newest_call, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
    };
    buffer_append(program, guard, sizeof guard);
}

static int append_compiled(struct buffer *program, scmp_filter_ctx context)
{
    auto_close int file = memfd_create("filter", MFD_CLOEXEC);
    if (file < 0)
        return -1;
    errno = -seccomp_export_bpf(context, file);
    off_t length = errno ? -1 : lseek(file, 0, SEEK_END);
    char *end = length <= 0 ? NULL : buffer_reserve(program, (size_t)length);
    if (!end || pread(file, end, (size_t)length, 0) != length)
        return -1;
    program->length += (size_t)length;
    return 0;
}

int filter_compile(const struct filter_rule *rules, size_t count, uint32_t newest_call,
                   enum filter_default otherwise, struct buffer *program, struct error *err)
{
    __attribute__((cleanup(release_context))) scmp_filter_ctx context =
        seccomp_init(otherwise == FILTER_TRAP ? SCMP_ACT_TRAP : SCMP_ACT_ALLOW);
    if (!context || seccomp_attr_set(context, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS) < 0 ||
        seccomp_attr_set(context, SCMP_FLTATR_CTL_OPTIMIZE, OPTIMIZE_AS_BINARY_TREE) < 0)
        return error_set(err, ENOSYS, "libseccomp cannot build a filter for this kernel");
    for (size_t i = 0; i < count; i++)
        if (add_rule(context, &rules[i], err) < 0)
            return -1;
    append_guard(program, newest_call);
    return append_compiled(program, context) < 0 ? error_errno(err, "compile the system call filter") : 0;
}
