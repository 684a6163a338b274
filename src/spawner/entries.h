/* Puts a plan's binds, masks, links, files and directories into a sandbox's root. */
#pragma once
#include "plan/plan.h"
#include "spawner/root.h"

MUST_CHECK int entries_place(const struct root *root, const struct plan *plan, struct error *err);
