/* The JSON scan and UTF-8. The Lua target `json_values` holds the values that come out of them to their text.
 */
#include "fuzz.h"
#include "json/scan.h"
#include "json/utf8.h"

void fuzz_seeds(void)
{
    SEED("{\"a\": [1, -2.5e+10, true, false, null, [], {}], \"\\u00e9\\ud83d\\ude00\\n\": \"\xc3\xa9\"}");
    SEED("[12345678901234567890, 0.1, -0, 1E400, \"\xf0\x9f\x98\x80\\\\\"]");
}

void fuzz_one(const char *data, size_t size)
{
    bool is_valid = json_is_valid(data, size);
    REQUIRE(!is_valid || utf8_is_valid(data, size));
    for (int locates = 0; locates < 2; locates++) {
        struct json_rules rules = {.max_depth = 20, .max_values = 200, .locate_keys = locates};
        auto_buffer struct buffer rewritten = {0};
        struct json_report report;
        if (json_scan(data, size, &rules, &rewritten, &report))
            REQUIRE(is_valid && report.values >= 1 && report.values <= rules.max_values);
        else
            REQUIRE(report.fault[0] && report.fault_offset <= size);
    }

    auto_buffer struct buffer repaired = {0};
    utf8_repair(data, size, &repaired);
    REQUIRE(repaired.length >= size && utf8_is_valid(repaired.data, repaired.length));
    REQUIRE(size == 0 ||
            utf8_is_valid(data, size) == (repaired.length == size && !memcmp(repaired.data, data, size)));
}
