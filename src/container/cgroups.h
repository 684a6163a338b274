/* A container's own cgroups, as the engine mounts them. */
#pragma once
#include "base/error.h"
#include "spawner/cgroup.h"

/* The engine's counters. Fails if it mounted none, since a limit that was hit could then not be named. */
MUST_CHECK int container_read_usage(struct usage *usage, struct error *err);

/* Lets a spawner make cgroups beneath the container's. Needs CAP_SYS_ADMIN. */
MUST_CHECK int container_delegate_cgroups(struct error *err);
