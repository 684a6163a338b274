#include "workspace/live/passwd.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

enum { FILE_MAX_BYTES = 4 * 1024 * 1024 };

struct account {
    char name[PASSWD_NAME_BYTES];
    uint32_t id;
};

static const char *load(struct passwd *passwd)
{
    if (passwd->text.data)
        return passwd->text.data;
    /* A bind may have put anything here, so the read is bounded and cannot wait. */
    auto_close int fd = open(passwd->file, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    char *text = fd < 0 ? NULL : buffer_reserve(&passwd->text, FILE_MAX_BYTES);
    if (!text)
        return "";
    ssize_t count = read(fd, text, FILE_MAX_BYTES - 1);
    text[count < 0 ? 0 : count] = '\0';
    return text;
}

static bool parse_id(const char *text, char terminator, uint32_t *id)
{
    size_t digits = strspn(text, "0123456789");
    unsigned long long number = strtoull(text, NULL, 10);
    *id = (uint32_t)number;
    return digits > 0 && text[digits] == terminator && number < UINT32_MAX;
}

/* Lines are "name:password:id:...". Others are skipped. */
static bool next_account(const char **cursor, struct account *account)
{
    while (**cursor) {
        const char *line = *cursor;
        const char *end = strchrnul(line, '\n');
        *cursor = *end ? end + 1 : end;
        size_t length = strcspn(line, ":\n");
        if (line[length] != ':' || length == 0 || length >= sizeof account->name)
            continue;
        const char *before_id = memchr(line + length + 1, ':', (size_t)(end - line) - length - 1);
        if (before_id && parse_id(before_id + 1, ':', &account->id)) {
            snprintf(account->name, sizeof account->name, "%.*s", (int)length, line);
            return true;
        }
    }
    return false;
}

const char *passwd_name(struct passwd *passwd, uint32_t id)
{
    if (passwd->last_name[0] && passwd->last_id == id)
        return passwd->last_name;
    passwd->last_id = id;
    struct account account;
    for (const char *cursor = load(passwd); next_account(&cursor, &account);)
        if (account.id == id)
            return memcpy(passwd->last_name, account.name, sizeof account.name);
    snprintf(passwd->last_name, sizeof passwd->last_name, "%u", id);
    return passwd->last_name;
}

bool passwd_find(struct passwd *passwd, const char *name, uint32_t *id)
{
    struct account account;
    for (const char *cursor = load(passwd); next_account(&cursor, &account);) {
        if (strcmp(account.name, name) == 0) {
            *id = account.id;
            return true;
        }
    }
    return parse_id(name, '\0', id);
}

void passwd_free(struct passwd *passwd)
{
    buffer_free(&passwd->text);
}
