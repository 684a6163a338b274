#include "base/cleanup.h"
#include "json/scan.h"
#include "json/utf8.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#define REPLACEMENT "\xEF\xBF\xBD"

static const struct json_rules ROOMY = {.max_depth = 64, .max_values = 1000};
static const char EVERY_FORM[] =
    "{\"a\\n\\u00e9\\ud83d\\ude00\xF0\x9F\x98\x80\": [-1.5e+10, 2.0, true, false, "
    "null, [ ], {}, 12345678901234567890]}";

/* Scans a copy with nothing after it, so that the sanitizer catches a read past the end. */
static bool scan_copy(const char *text, size_t length, const struct json_rules *rules,
                      struct buffer *rewritten, struct json_report *report)
{
    auto_free char *copy = allocate_zeroed(length ? length : 1);
    memcpy(copy, text, length);
    return json_scan(copy, length, rules, rewritten, report);
}

static void assert_holds(const struct buffer *buffer, const char *expected)
{
    assert_int_equal(buffer->length, strlen(expected));
    assert_memory_equal(buffer->data, expected, buffer->length);
}

static void assert_rewritten(const struct json_rules *rules, const char *text, const char *expected)
{
    auto_buffer struct buffer rewritten = {0};
    struct json_report report;
    assert_true(scan_copy(text, strlen(text), rules, &rewritten, &report));
    assert_holds(&rewritten, expected);
}

static void assert_fault(const struct json_rules *rules, const char *text, size_t offset, const char *cause)
{
    struct json_report report;
    assert_false(scan_copy(text, strlen(text), rules, NULL, &report));
    assert_int_equal(report.fault_offset, offset);
    assert_non_null(strstr(report.fault, cause));
}

static void names_each_fault_and_its_offset(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        size_t offset;
        const char *cause;
    } cases[] = {
        {"", 0, "text ends"},
        {"[1,]", 2, "trailing comma"},
        {"[1 2]", 3, "',' or ']'"},
        {"{\"a\" 1}", 5, "':'"},
        {"{'a':1}", 1, "single quotes"},
        {"// note\n1", 0, "comments"},
        {"NaN", 0, "expected a value"},
        {"0x10", 1, "after the value"},
        {"012", 0, "leading zero"},
        {"-", 1, "digit"},
        {"1.e3", 2, "digit"},
        {"1e+", 3, "exponent"},
        {"\"a\nb\"", 2, "control"},
        {"\"\\q\"", 1, "escape"},
        {"\"\\u12g4\"", 1, "hex"},
        {"\"\\ud800\\u0041\"", 1, "surrogate"},
        {"\"\\udc00\"", 1, "surrogate"},
        {"\"\xFF[]\"", 1, "UTF-8"},
        {" \"open", 1, "never closed"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fault(&ROOMY, cases[i].text, cases[i].offset, cases[i].cause);
    assert_false(json_is_valid("1\0junk", 6));
}

static void refuses_every_truncation(void **state)
{
    (void)state;
    size_t length = strlen(EVERY_FORM);
    for (size_t cut = 0; cut <= length; cut++) {
        auto_buffer struct buffer rewritten = {0};
        struct json_report report;
        assert_int_equal(scan_copy(EVERY_FORM, cut, &ROOMY, &rewritten, &report), cut == length);
        assert_true(report.fault_offset <= cut);
    }
}

static void accepts_no_damaged_byte_that_breaks_utf8(void **state)
{
    (void)state;
    char text[sizeof EVERY_FORM];
    size_t length = strlen(EVERY_FORM);
    for (size_t at = 0; at < length; at++) {
        for (int byte = 0; byte < 256; byte++) {
            memcpy(text, EVERY_FORM, sizeof text);
            text[at] = (char)byte;
            auto_buffer struct buffer rewritten = {0};
            struct json_report report;
            bool accepted = scan_copy(text, length, &ROOMY, &rewritten, &report);
            assert_int_equal(accepted, json_is_valid(text, length));
            assert_true(!accepted || utf8_is_valid(text, length));
        }
    }
}

static void marks_only_what_cjson_would_lose(void **state)
{
    (void)state;
    assert_rewritten(&ROOMY, "[{}, \"[]\", 0.5, -7, 123456789012345]", "");
    assert_rewritten(&ROOMY, "[[ ], -0, 1.0, 1e999, 1234567890123456] ",
                     "[\"\xFF[]\", \"\xFF-0\", \"\3771.0\", \"\3771e999\", \"\3771234567890123456\"] ");
}

static void prefixes_keys_with_their_offsets(void **state)
{
    (void)state;
    const struct json_rules rules = {.max_depth = 1, .max_values = 3, .locate_keys = true};
    assert_rewritten(&rules, "{\"a\":1,\"a\":2}", "{\"1:a\":1,\"7:a\":2}");
}

static void bounds_depth_and_values(void **state)
{
    (void)state;
    const struct json_rules rules = {.max_depth = 2, .max_values = 4};
    assert_rewritten(&rules, "[[1,2]]", "");
    assert_fault(&rules, "[[[]]]", 2, "more than 2 levels");
    assert_fault(&rules, "[1,2,3,4]", 7, "more than 4 values");

    char nested[2 * (JSON_DEEPEST + 1)];
    memset(nested, '[', sizeof nested / 2);
    memset(nested + sizeof nested / 2, ']', sizeof nested / 2);
    assert_true(json_is_valid(nested + 1, sizeof nested - 2));
    assert_false(json_is_valid(nested, sizeof nested));
}

static void repairs_each_malformed_sequence(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"\xC2\x80\xED\x9F\xBF\xF4\x8F\xBF\xBF", "\xC2\x80\xED\x9F\xBF\xF4\x8F\xBF\xBF"},
        {"x\xE9y", "x" REPLACEMENT "y"},
        {"\xF0\x9F\x98", REPLACEMENT},
        {"\xC0\x80", REPLACEMENT REPLACEMENT},
        {"\xE0\x9F\xBF", REPLACEMENT REPLACEMENT REPLACEMENT},
        {"\xED\xA0\x80", REPLACEMENT REPLACEMENT REPLACEMENT},
        {"\xF0\x8F", REPLACEMENT REPLACEMENT},
        {"\xF4\x90", REPLACEMENT REPLACEMENT},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_buffer struct buffer repaired = {0};
        utf8_repair(cases[i][0], strlen(cases[i][0]), &repaired);
        assert_holds(&repaired, cases[i][1]);
        assert_int_equal(utf8_is_valid(cases[i][0], strlen(cases[i][0])), i == 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_each_fault_and_its_offset),
        cmocka_unit_test(refuses_every_truncation),
        cmocka_unit_test(accepts_no_damaged_byte_that_breaks_utf8),
        cmocka_unit_test(marks_only_what_cjson_would_lose),
        cmocka_unit_test(prefixes_keys_with_their_offsets),
        cmocka_unit_test(bounds_depth_and_values),
        cmocka_unit_test(repairs_each_malformed_sequence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
