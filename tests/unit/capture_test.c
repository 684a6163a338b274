#include "sandbox/capture.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>

#include <cmocka.h>

static const char STREAM[] = "abcdefghijklmnopqrstuvwxyz";

static void check_capture(size_t limit, size_t total, size_t chunk)
{
    struct capture capture = {.limit = limit};
    for (size_t at = 0; at < total; at += chunk) {
        capture_add(&capture, STREAM + at, total - at < chunk ? total - at : chunk);
        assert_true(capture.head.length + capture.tail.length <= 2 * limit + 1);
    }
    capture_finish(&capture);
    assert_int_equal(capture.total, total);
    assert_int_equal(capture.head.length, total < limit / 2 ? total : limit / 2);
    assert_int_equal(capture.head.length + capture.tail.length, total < limit ? total : limit);
    assert_memory_equal(capture.head.data, STREAM, capture.head.length);
    assert_memory_equal(capture.tail.data, STREAM + total - capture.tail.length, capture.tail.length);
    capture_free(&capture);
}

static void keeps_both_ends_in_bounded_memory_however_the_stream_is_split(void **state)
{
    (void)state;
    for (size_t limit = 0; limit <= sizeof STREAM; limit++)
        for (size_t total = 0; total < sizeof STREAM; total++)
            for (size_t chunk = 1; chunk < sizeof STREAM; chunk++)
                check_capture(limit, total, chunk);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keeps_both_ends_in_bounded_memory_however_the_stream_is_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
