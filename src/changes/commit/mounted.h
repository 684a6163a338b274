/* An overlay that a live session has mounted. */
#pragma once
#include "base/message.h"
#include "changes/layers.h"

/* Opens the request's "target" beneath its first descriptor, a sandbox's root. Given `layers`, it must be
 * their overlay. The caller owns the descriptor. */
MUST_CHECK int mounted_open(const struct message *request, const struct layers *layers, struct error *err);

/* The same, but `merged` is -1 if the request has no descriptor, as for a session that has ended. */
MUST_CHECK int mounted_open_if_any(const struct message *request, const struct layers *layers, int *merged,
                                   struct error *err);

/* Right after a refresh: whether something is using `path` in the overlay's `directory`, or anything beneath
 * it. In doubt, it is. Asking makes the overlay remember the names on the way again. */
bool mounted_is_in_use(int directory, const char *path);

/* Makes the overlay forget every name that nothing is using, so that it looks at its layers afresh. */
MUST_CHECK int mounted_refresh(int overlay, struct error *err);
