#include "plan/usage.h"

#include <string.h>

/* The figure follows `key` at the start of a line. */
struct source {
    const char *file;
    const char *key;
    uint64_t divisor;
};

static const struct {
    const char *name;
    struct source on_v1;
    struct source on_v2;
} meters[METER_COUNT] = {
    [METER_CPU_US] = {"cpu_us", {"cpuacct.usage", "", 1000}, {"cpu.stat", "usage_usec ", 1}},
    [METER_PEAK_MEMORY_BYTES] = {"peak_memory_bytes",
                                 {"memory.max_usage_in_bytes", "", 1},
                                 {"memory.peak", "", 1}},
    [METER_OOM_KILLS] = {"oom_kills",
                         {"memory.oom_control", "oom_kill ", 1},
                         {"memory.events", "oom_kill ", 1}},
    [METER_REFUSED_FORKS] = {"refused_forks", {"pids.events", "max ", 1}, {"pids.events", "max ", 1}},
};

static const struct source *source_of(enum meter meter, bool unified)
{
    return unified ? &meters[meter].on_v2 : &meters[meter].on_v1;
}

const char *meter_file(enum meter meter, bool unified)
{
    return source_of(meter, unified)->file;
}

bool meter_read(enum meter meter, bool unified, int file, struct usage *usage)
{
    const struct source *source = source_of(meter, unified);
    char text[1024];
    ssize_t length = file < 0 ? -1 : pread(file, text, sizeof text - 1, 0);
    if (length <= 0)
        return false;
    text[length] = '\0';
    for (char *rest = text; rest;) {
        const char *line = strsep(&rest, "\n");
        if (strncmp(line, source->key, strlen(source->key)) == 0) {
            usage->of[meter] = strtoull(line + strlen(source->key), NULL, 10) / source->divisor;
            return true;
        }
    }
    return false;
}

void usage_add_to(struct message *message, const struct usage *usage)
{
    for (int i = 0; i < METER_COUNT; i++)
        message_add_number(message, meters[i].name, usage->of[i]);
}

struct usage usage_from(const struct message *message)
{
    struct usage usage;
    for (int i = 0; i < METER_COUNT; i++)
        usage.of[i] = message_number(message, meters[i].name);
    return usage;
}
