/* Two strings with a NUL between: as a path and a directory, and as a pattern and a name. */
#include "base/path.h"

#include <fnmatch.h>

#include "fuzz.h"
#include "workspace/live/pattern.h"

void fuzz_seeds(void)
{
    SEED("/a/b/..c/.d\0/a/b");
    SEED("*.[a-c]?\\*[^x]*\0name.bz*y");
    SEED("[\xc3\xa0-\xc3\xbf]*\0\xc3\xa9\xff");
}

/* Where fnmatch reads a pattern as we do. */
static bool is_common_ground(const char *text)
{
    for (; *text; text++)
        if ((unsigned char)*text > 127 || strchr("!:=", *text) || strncmp(text, "[.", 2) == 0)
            return false;
    return true;
}

void fuzz_one(const char *data, size_t size)
{
    auto_free char *text = fuzz_text(data, size);
    auto_free char *first = strdup(text);
    auto_free char *second = strdup(strlen(text) < size ? text + strlen(text) + 1 : "");
    auto_free char *ended = NULL;
    REQUIRE(first && second && asprintf(&ended, "%s/", first) > 0);

    bool is_normal =
        first[0] == '/' && !strstr(ended, "//") && !strstr(ended, "/./") && !strstr(ended, "/../");
    REQUIRE(path_is_normal(first) == is_normal);
    size_t length = strlen(second);
    if (is_normal && path_is_normal(second))
        REQUIRE(path_is_within(first, second) == (!strncmp(ended, second, length) && ended[length] == '/'));

    if (!pattern_is_valid(first))
        return;
    bool matches = pattern_matches(first, second);
    if (is_common_ground(first) && is_common_ground(second))
        REQUIRE(matches == (fnmatch(first, second, 0) == 0));
}
