/* An overlay that a live session has mounted. */
#pragma once
#include "base/message.h"
#include "changes/layers.h"

/* Opens the request's "target" beneath its first descriptor, a sandbox's root. Given `layers`, it must be
 * their overlay. The caller owns the descriptor. */
MUST_CHECK int mounted_open(const struct message *request, const struct layers *layers, struct error *err);

/* Makes the overlay forget every name that nothing is using, so that it looks at its layers afresh. */
MUST_CHECK int mounted_refresh(int overlay, struct error *err);
