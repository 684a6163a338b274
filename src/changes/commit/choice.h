/* What the host has decided about each node of a scan. */
#pragma once
#include "base/buffer.h"

struct choice {
    bool is_taken;
    bool overwrites; /* it is taken although someone else has changed the path */
    /* The policy has seen this file, and these bytes are written whatever it holds by now. */
    bool has_content;
    bool is_partial; /* they are not the session's, so its change stays pending */
    struct buffer content;
};
