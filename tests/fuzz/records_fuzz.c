/* The commit journal, the ledger and the list of a backup, as they might be found after a crash. */
#include <fcntl.h>

#include "base/io.h"
#include "changes/commit/backup.h"
#include "changes/ledger.h"
#include "fuzz.h"

void fuzz_seeds(void)
{
    SEED("airlock-journal 1\n2 11 1700000000 5 12 1700000001 6 a/b\0000 1 2 3 4 5 6 c\0end\n");
    SEED("airlock-ledger 1\n3 33188 12 1700000000 1700000001 b\0004 0 0 0 -1 a/c\0000 0 0 0 9 \0end\n");
    SEED("airlock-ledger 2\n14 33188 12 17 18 13 b\00018 0 0 0 19 2 .\0000 0 0 7 9 0 /13\0000 0 0 0 9 0 "
         "b/\0end\n");
    SEED("airlock-undo 1\n3 33188 12 99 a/b\0001 0 0 0 c\0end\n");
}

static void require_inside(const char *path)
{
    auto_free char *framed = NULL;
    REQUIRE(asprintf(&framed, "/%s/", path) > 0);
    REQUIRE(!strstr(framed, "//") && !strstr(framed, "/../"));
}

static void read_as_backup(const char *data, size_t size)
{
    auto_backup struct backup backup = {.directory = -1,
                                        .text = {.data = fuzz_text(data, size), .length = size}};
    struct error err;
    bool is_whole = records_parse(&backup_format, &backup.text, backup_take_entry, &backup, &err) == 0;
    for (size_t i = 0; is_whole && i < backup_length(&backup); i++)
        require_inside(backup_at(&backup, i)->path);
}

static void read_as_journal(const char *data, size_t size)
{
    auto_free char *copy = fuzz_text(data, size);
    struct buffer text = {.data = copy, .length = size};
    struct journal journal = {0};
    struct error err;
    bool is_whole = records_parse(&journal_format, &text, journal_take_step, &journal, &err) == 0;
    REQUIRE(!is_whole || memcmp(data + size - 4, "end\n", 4) == 0);
    for (size_t i = 0; i < journal_length(&journal); i++) {
        const struct step *step = (const struct step *)journal.steps.data + i;
        REQUIRE(step->action < ACTION_COUNT);
        require_inside(step->path);
    }
    buffer_free(&journal.steps);
}

static void read_as_ledger(const char *data, size_t size)
{
    char directory[] = "/dev/shm/airlock-fuzz-XXXXXX";
    REQUIRE(mkdtemp(directory));
    auto_close int top = open(directory, O_RDONLY | O_DIRECTORY);
    auto_close int file = openat(top, "ledger", O_WRONLY | O_CREAT, 0600);
    REQUIRE(write_all(file, data, size) == 0);
    struct ledger ledger = {0};
    struct error err;
    int result = ledger_load(&ledger, &(struct layers){.top = top}, &err);
    REQUIRE(unlinkat(top, "ledger", 0) == 0 && rmdir(directory) == 0);

    const struct ledger_entry *entries = (const struct ledger_entry *)ledger.entries.data;
    for (size_t i = 0; result == 0 && i < ledger.entries.length / sizeof *entries; i++)
        REQUIRE(strcmp(ledger_find(&ledger, entries[i].path)->path, entries[i].path) == 0);
    ledger_free(&ledger);
}

void fuzz_one(const char *data, size_t size)
{
    read_as_journal(data, size);
    read_as_backup(data, size);
    read_as_ledger(data, size);
}
