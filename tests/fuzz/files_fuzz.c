/* A session's file as the file worker reads it: as /etc/passwd, by lines, and to replace text. */
#include "fuzz.h"
#include "workspace/live/passwd.h"
#include "workspace/live/text.h"

void fuzz_seeds(void)
{
    SEED("root:x:0:0::/root:/bin/sh\nsandbox:x:1900000000:5::/:\n:x:1:\nbroken");
    SEED("aab\r\naaab\n\nab");
}

static void read_as_accounts(int file)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    struct passwd passwd = {.file = path};
    uint32_t id;
    const char *name = passwd_name(&passwd, 0);
    REQUIRE(name[0] && !strpbrk(name, ":\n") && passwd_find(&passwd, name, &id));
    passwd_free(&passwd);
}

static void replace_first_bytes(int file, const char *data, size_t size)
{
    struct field old = {.value = data, .length = size < 3 ? size : 3},
                 new = {.value = "new text", .length = 8};
    auto_close int result = fuzz_file("", 0);
    struct spool out = {.fd = result, .limit = UINT32_MAX};
    uint64_t count = 0, expected = 0;
    REQUIRE(text_replace(file, &old, &new, &out, &count) == 0 && spool_finish(&out) == 0);
    for (const char *at = data; (at = memmem(at, (size_t)(data + size - at), data, old.length));
         at += old.length)
        expected++;
    REQUIRE(count == expected && out.size == size + count * (new.length - old.length));
}

static void select_lines(int file, size_t size)
{
    auto_close int result = fuzz_file("", 0);
    struct spool out = {.fd = result, .limit = size};
    REQUIRE(lseek(file, 0, SEEK_SET) == 0);
    REQUIRE(text_select_lines(file, 1 + size % 3, 1 + size % 5, &out) == 0 && spool_finish(&out) == 0);
}

void fuzz_one(const char *data, size_t size)
{
    auto_close int file = fuzz_file(data, size);
    read_as_accounts(file);
    if (size > 0)
        replace_first_bytes(file, data, size);
    select_lines(file, size);
}
