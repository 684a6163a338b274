#include "workspace/live/accounts.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

enum { FILE_MAX_BYTES = 4 * 1024 * 1024 };

struct account {
    char name[ACCOUNT_NAME_BYTES];
    uint32_t id;
};

static const char *load(struct accounts *accounts)
{
    if (accounts->text.data)
        return accounts->text.data;
    /* A bind may have put anything here, so the read is bounded and cannot wait. */
    auto_close int fd = open(accounts->file, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    char *text = fd < 0 ? NULL : buffer_reserve(&accounts->text, FILE_MAX_BYTES);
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

const char *accounts_name(struct accounts *accounts, uint32_t id)
{
    if (accounts->last_name[0] && accounts->last_id == id)
        return accounts->last_name;
    accounts->last_id = id;
    struct account account;
    for (const char *cursor = load(accounts); next_account(&cursor, &account);)
        if (account.id == id)
            return memcpy(accounts->last_name, account.name, sizeof account.name);
    snprintf(accounts->last_name, sizeof accounts->last_name, "%u", id);
    return accounts->last_name;
}

bool accounts_find(struct accounts *accounts, const char *name, uint32_t *id)
{
    struct account account;
    for (const char *cursor = load(accounts); next_account(&cursor, &account);) {
        if (strcmp(account.name, name) == 0) {
            *id = account.id;
            return true;
        }
    }
    return parse_id(name, '\0', id);
}

void accounts_free(struct accounts *accounts)
{
    buffer_free(&accounts->text);
}
