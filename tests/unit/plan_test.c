#include "plan/ceiling.h"
#include "plan/plan.h"

#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#define ENTRY(target, content) target "\0" content, sizeof(target "\0" content) - 1

/* These two give the errno of the refusal, or 0. */
static int refusal_to_read(const struct message *message)
{
    struct plan plan;
    struct error err;
    return plan_read(&plan, message, &err) < 0 ? err.number : 0;
}

static int refusal_under(const char *readable, const char *kind, const char *entry, size_t length)
{
    auto_message struct message allowed = message_new("ceiling");
    message_add_text(&allowed, "readable", readable);
    message_add_text(&allowed, "other", "/etc");
    auto_message struct message asked = message_new("plan");
    message_add_text(&asked, "directory", "/a");
    message_add(&asked, kind, entry, length);
    struct plan plan;
    struct error err;
    assert_int_equal(plan_read(&plan, &asked, &err), 0);
    return ceiling_check(&(struct ceiling){.message = &allowed}, &plan, &err) < 0 ? err.number : 0;
}

static void reads_limits_and_orders_entries(void **state)
{
    (void)state;
    auto_message struct message message = message_new("plan");
    message_add(&message, "file", ENTRY("/a/b", "x\0y"));
    message_add_text(&message, "mask", "/a");
    message_add(&message, "bind", ENTRY("/a", "/usr"));
    message_add_number(&message, "memory_bytes", 1ULL << 40);
    message_add_text(&message, "best_effort", "cpu");
    struct plan plan;
    struct error err;
    assert_int_equal(plan_read(&plan, &message, &err), 0);
    assert_int_equal(plan.limits.memory_bytes, 1ULL << 40);
    assert_true(plan.best_effort[CONTROL_CPU] && !plan.best_effort[CONTROL_MEMORY]);
    assert_int_equal(plan.entry_count, 3);
    assert_string_equal(plan.entries[0].content, "/usr");
    assert_int_equal(plan.entries[1].kind, ENTRY_MASK);
    assert_int_equal(plan.entries[1].content_length, 0);
    assert_int_equal(plan.entries[2].content_length, 3);
    assert_memory_equal(plan.entries[2].content, "x\0y", 3);
}

static void refuses_unknown_and_malformed_fields(void **state)
{
    (void)state;
    char overlong[PATH_MAX + 1] = "/";
    memset(overlong + 1, 'a', PATH_MAX - 1);
    const char *const fields[][2] = {{"uid", "4294967295"},   {"processes", "-1"}, {"processes", ""},
                                     {"best_effort", "disk"}, {"bind", "usr"},     {"mask", "/"},
                                     {"file", "/a/../b"},     {"link", overlong}};
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        auto_message struct message message = message_new("plan");
        message_add_text(&message, fields[i][0], fields[i][1]);
        assert_int_equal(refusal_to_read(&message), EINVAL);
    }
}

static void refuses_one_entry_too_many(void **state)
{
    (void)state;
    auto_message struct message message = message_new("plan");
    for (int i = 0; i < PLAN_MAX_ENTRIES; i++)
        message_add_text(&message, "directory", "/a");
    assert_int_equal(refusal_to_read(&message), 0);
    message_add_text(&message, "directory", "/a");
    assert_int_equal(refusal_to_read(&message), E2BIG);
}

static bool is_ceiling(const char *type, uint64_t first_uid, uint64_t last_uid)
{
    auto_message struct message message = message_new(type);
    message_add_number(&message, "first_uid", first_uid);
    message_add_number(&message, "last_uid", last_uid);
    struct ceiling ceiling;
    struct error err;
    return ceiling_read(&ceiling, &message, &err) == 0;
}

static void refuses_a_uid_range_that_could_reach_root(void **state)
{
    (void)state;
    assert_true(is_ceiling("ceiling", 1, INT32_MAX));
    assert_false(is_ceiling("plan", 1, 2));
    assert_false(is_ceiling("ceiling", 0, 2));
    assert_false(is_ceiling("ceiling", 2, 1));
    assert_false(is_ceiling("ceiling", 1, 1ULL << 32));
}

static void binds_only_what_the_ceiling_makes_readable(void **state)
{
    (void)state;
    assert_int_equal(refusal_under("/usr", "bind", ENTRY("/x", "/usr/lib")), 0);
    assert_int_equal(refusal_under("/usr", "bind", ENTRY("/x", "/etc")), EPERM);
    assert_int_equal(refusal_under("/usr", "bind", ENTRY("/x", "/usr2")), EPERM);
    assert_int_equal(refusal_under("/usr", "bind", ENTRY("/x", "/usr/../etc")), EPERM);
    assert_int_equal(refusal_under("", "bind", ENTRY("/x", "/usr")), EPERM);
}

static void neither_shows_nor_covers_kernel_directories(void **state)
{
    (void)state;
    assert_int_equal(refusal_under("/", "bind", ENTRY("/devices", "/system")), 0);
    assert_int_equal(refusal_under("/", "bind", ENTRY("/x", "/")), EPERM);
    assert_int_equal(refusal_under("/", "bind", ENTRY("/x", "/proc/1")), EPERM);
    assert_int_equal(refusal_under("/", "bind", ENTRY("/x", "/sys")), EPERM);
    assert_int_equal(refusal_under("/", "bind", ENTRY("/x", "/dev")), EPERM);
    assert_int_equal(refusal_under("/", "file", ENTRY("/dev/null", "")), EPERM);
    assert_int_equal(refusal_under("/", "link", ENTRY("/proc", "/x")), EPERM);
}

static bool is_addition_with(const char *name, const char *value, size_t length)
{
    auto_message struct message message = message_new("plan");
    message_add(&message, "overlay", ENTRY("/a", "/a"));
    message_add(&message, name, value, length);
    struct plan plan;
    struct error err;
    assert_int_equal(plan_read(&plan, &message, &err), 0);
    return plan_is_addition(&plan);
}

static void a_second_plan_brings_only_shares_and_masks(void **state)
{
    (void)state;
    assert_true(is_addition_with("mask", ENTRY("/a/b", "")));
    assert_true(is_addition_with("writable", ENTRY("/b", "/b")));
    assert_false(is_addition_with("bind", ENTRY("/b", "/b")));
    assert_false(is_addition_with("program", ENTRY("/b", "")));
    assert_false(is_addition_with("uid", "1000", 4));
    assert_false(is_addition_with("awaits_shares", "", 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_limits_and_orders_entries),
        cmocka_unit_test(refuses_unknown_and_malformed_fields),
        cmocka_unit_test(refuses_one_entry_too_many),
        cmocka_unit_test(refuses_a_uid_range_that_could_reach_root),
        cmocka_unit_test(binds_only_what_the_ceiling_makes_readable),
        cmocka_unit_test(a_second_plan_brings_only_shares_and_masks),
        cmocka_unit_test(neither_shows_nor_covers_kernel_directories),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
