#include "changes/ledger.h"

#include <string.h>

#include "changes/records.h"

enum { FLAGS, MODE, INODE, CHANGED, SINCE, NUMBER_COUNT };
enum { PENDING = 1, EXISTED = 2, SEALED = 4 };

/* The record with an empty path holds the ledger's own `since`. */
static const struct records_format format = {.name = "ledger", .version = 1, .number_count = NUMBER_COUNT};

static bool take_entry(void *data, const int64_t *numbers, const char *path)
{
    struct ledger *ledger = data;
    struct ledger_entry entry = {
        .path = path,
        .mode = (mode_t)numbers[MODE],
        .inode = (uint64_t)numbers[INODE],
        .changed = numbers[CHANGED],
        .since = numbers[SINCE],
        .pending = numbers[FLAGS] & PENDING,
        .existed = numbers[FLAGS] & EXISTED,
        .sealed = numbers[FLAGS] & SEALED,
    };
    if (path[0])
        buffer_append(&ledger->entries, &entry, sizeof entry);
    else
        ledger->since = entry.since;
    return true;
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const struct ledger_entry *)a)->path, ((const struct ledger_entry *)b)->path);
}

static size_t entry_count(const struct ledger *ledger)
{
    return ledger->entries.length / sizeof(struct ledger_entry);
}

int ledger_load(struct ledger *ledger, const struct layers *layers, struct error *err)
{
    if (records_load(&format, layers->top, &ledger->text, take_entry, ledger, err) < 0)
        return -1;
    if (ledger->entries.failed)
        return error_set(err, ENOMEM, "there is no memory for the ledger");
    if (entry_count(ledger) > 0)
        qsort(ledger->entries.data, entry_count(ledger), sizeof(struct ledger_entry), by_path);
    return 0;
}

const struct ledger_entry *ledger_find(const struct ledger *ledger, const char *path)
{
    struct ledger_entry wanted = {.path = path};
    size_t count = entry_count(ledger);
    return count ? bsearch(&wanted, ledger->entries.data, count, sizeof wanted, by_path) : NULL;
}

void ledger_free(struct ledger *ledger)
{
    buffer_free(&ledger->text);
    buffer_free(&ledger->entries);
}

void ledger_add(struct buffer *draft, const struct ledger_entry *entry)
{
    const int64_t numbers[NUMBER_COUNT] = {
        [FLAGS] = entry->pending * PENDING | entry->existed * EXISTED | entry->sealed * SEALED,
        [MODE] = entry->mode,
        [INODE] = (int64_t)entry->inode,
        [CHANGED] = entry->changed,
        [SINCE] = entry->since,
    };
    records_add(&format, draft, numbers, entry->path);
}

int ledger_save(const struct layers *layers, struct buffer *draft, int64_t since, struct error *err)
{
    ledger_add(draft, &(struct ledger_entry){.path = "", .since = since});
    return records_save(&format, layers->top, draft, err);
}
