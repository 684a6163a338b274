#include "changes/records.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#define FIRST_LINE "airlock-sample 3\n"
#define PARSE(literal) parse(literal, sizeof(literal) - 1)

static const struct records_format format = {.name = "sample", .version = 3, .number_count = 2};

static struct buffer taken;
static struct error err;

static bool write_again(void *data, const int64_t *numbers, const char *path)
{
    records_add(&format, data, numbers, path);
    return strcmp(path, "refused") != 0;
}

/* The copy is no larger than it has to be, so that the sanitizer sees any read past it. */
static int parse(const char *bytes, size_t length)
{
    auto_free char *copy = allocate_zeroed(length + 1);
    memcpy(copy, bytes, length);
    buffer_free(&taken);
    return records_parse(&format, &(struct buffer){.data = copy, .length = length}, write_again, &taken,
                         &err);
}

static const char sample[] = FIRST_LINE "9223372036854775807 -9223372036854775808 a b\nend\n\0"
                                        "0 -1 \0"
                                        "1 2  3 \xff\0"
                                        "end\n";

static void reads_back_extreme_numbers_and_odd_paths(void **state)
{
    (void)state;
    assert_int_equal(PARSE(sample), 0);
    assert_int_equal(taken.length, sizeof sample - sizeof(FIRST_LINE "end\n"));
    assert_memory_equal(taken.data, sample + strlen(FIRST_LINE), taken.length);
    assert_int_equal(PARSE(FIRST_LINE "end\n"), 0);
    assert_int_equal(taken.length, 0);
}

static void refuses_a_file_that_is_cut_anywhere(void **state)
{
    (void)state;
    for (size_t length = 0; length < sizeof sample - 1; length++) {
        assert_int_equal(parse(sample, length), -1);
        assert_int_equal(err.number, EPROTO);
    }
}

static void refuses_another_name_or_version(void **state)
{
    (void)state;
    assert_int_equal(PARSE("airlock-sample 4\nend\n"), -1);
    assert_non_null(strstr(err.text, "later format"));
    assert_int_equal(PARSE("airlock-sample 30\nend\n"), -1);
    assert_int_equal(PARSE("airlock-ledger 3\nend\n"), -1);
}

static void refuses_a_damaged_record(void **state)
{
    (void)state;
    assert_int_equal(PARSE(FIRST_LINE "1 2 fine\0end\n"), 0);
    assert_int_equal(PARSE(FIRST_LINE "1 2 refused\0end\n"), -1);
    assert_int_equal(PARSE(FIRST_LINE "1 path\0end\n"), -1);
    assert_int_equal(PARSE(FIRST_LINE "1 2\0end\n"), -1);
    assert_int_equal(PARSE(FIRST_LINE "1 2x path\0end\n"), -1);
    assert_int_equal(PARSE(FIRST_LINE "1 9223372036854775808 path\0end\n"), -1);
    assert_int_equal(PARSE(FIRST_LINE "\0end\n"), -1);
    assert_int_equal(PARSE(FIRST_LINE "end\n\0"), -1);
    assert_int_equal(PARSE(FIRST_LINE "end\nmore"), -1);
}

static void stays_within_the_text_whichever_byte_is_wrong(void **state)
{
    (void)state;
    char damaged[sizeof sample];
    for (size_t at = 0; at < sizeof sample - 1; at++)
        for (int byte = 0; byte <= UINT8_MAX; byte++) {
            memcpy(damaged, sample, sizeof sample);
            damaged[at] = (char)byte;
            assert_true(PARSE(damaged) == 0 || err.number == EPROTO);
        }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_back_extreme_numbers_and_odd_paths),
        cmocka_unit_test(refuses_a_file_that_is_cut_anywhere),
        cmocka_unit_test(refuses_another_name_or_version),
        cmocka_unit_test(refuses_a_damaged_record),
        cmocka_unit_test(stays_within_the_text_whichever_byte_is_wrong),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
