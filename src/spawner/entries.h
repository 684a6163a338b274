/* Puts a plan's mounts, masks, links, files and directories into a sandbox's root. */
#pragma once
#include "plan/plan.h"
#include "spawner/root.h"

struct materials {
    struct ids ids;
    int space;
    const int *shares; /* the mounts from `shares_prepare` that are not placed yet */
};

MUST_CHECK int entries_place(const struct root *root, const struct plan *plan, struct materials *materials,
                             struct error *err);
