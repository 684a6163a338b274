/* What a session's processes can send to its PID 1: output, and the driver's reports. */
#include <fcntl.h>

#include "base/io.h"
#include "fuzz.h"
#include "shell/lines.h"
#include "shell/report.h"
#include "json/scan.h"

static size_t records_seen;

void fuzz_seeds(void)
{
    SEED("one\r\n\"two\\\"\x1b[0m\n\n\xc3\xa9\xff last");
    SEED("?0\0#declare -x A=1\n\0?255\0?");
}

static void read_as_output(const char *data, size_t size)
{
    struct lines lines = {.type = "stdout"};
    auto_buffer struct buffer events = {0};
    lines_add(&lines, data, size / 2, 1, &events);
    lines_add(&lines, data + size / 2, size - size / 2, 1, &events);
    lines_end(&lines, 1, &events);
    for (size_t at = 0; at < events.length;) {
        const char *event = events.data + at;
        const char *end = memchr(event, '\n', events.length - at);
        REQUIRE(end && end[1] == '\n' && json_is_valid(event, (size_t)(end - event)));
        at += (size_t)(end - event) + 2;
    }
}

static void on_status(unsigned code)
{
    REQUIRE(code <= 255);
    records_seen++;
}

static void on_state(const char *text, size_t length)
{
    REQUIRE(strlen(text) == length);
    records_seen++;
}

static void read_as_reports(const char *data, size_t size)
{
    static bool is_set_up;
    is_set_up = is_set_up || watch_setup() == 0;
    int ends[2];
    REQUIRE(is_set_up && pipe2(ends, O_NONBLOCK) == 0);
    auto_close int writer = ends[1];
    REQUIRE(write_all(writer, data, size) == 0);
    struct report report = {.pipe.fd = -1, .on_status = on_status, .on_state = on_state};
    records_seen = 0;
    report_listen(&report, ends[0]);
    report_close(&report);
    for (const char *end; (end = memchr(data, '\0', size)); size -= (size_t)(end + 1 - data), data = end + 1)
        records_seen -= *data == '?' || *data == '#';
    REQUIRE(records_seen == 0);
}

void fuzz_one(const char *data, size_t size)
{
    read_as_output(data, size);
    read_as_reports(data, size);
}
