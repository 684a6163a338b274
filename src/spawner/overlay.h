#pragma once
#include "plan/plan.h"
#include "spawner/root.h"

/* `shares` holds the mounts from `shares_prepare`. Replaces the two of each overlay with one unattached
 * overlay, which leaves one mount for each share, in the plan's order. */
MUST_CHECK int overlays_assemble(const struct root *root, const struct plan *plan, struct message *shares,
                                 struct error *err);
