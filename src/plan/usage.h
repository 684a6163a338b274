/* What a sandbox has used, and the files of its cgroups that say so. The spawner opens them. It also hands
 * them to a host that asks, which then need not wait for the spawner when a program ends. */
#pragma once
#include "base/message.h"

enum meter { METER_CPU_US, METER_PEAK_MEMORY_BYTES, METER_OOM_KILLS, METER_REFUSED_FORKS, METER_COUNT };

struct usage {
    uint64_t of[METER_COUNT];
};

const char *meter_file(enum meter meter, bool unified);

/* Leaves `usage` as it is if `file` cannot be read or lacks the figure. */
bool meter_read(enum meter meter, bool unified, int file, struct usage *usage);

void usage_add_to(struct message *message, const struct usage *usage);
struct usage usage_from(const struct message *message);
