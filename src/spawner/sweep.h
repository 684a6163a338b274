/* What a killed spawner left: cgroups and scratch space that are named after uids which nobody leases. A
 * lease clears its own uid, but after a busy server most are not leased again for long. */
#pragma once
#include "spawner/instance.h"

/* Removes the cgroups, and adds an instance for each uid with files, whose collection clears them. */
void sweep_abandoned(struct spawner *spawner);
