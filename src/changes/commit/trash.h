/* Names beside the upper for what is on its way in or out. A crash may leave any of them behind. */
#pragma once
#include <stddef.h>

#include "base/cleanup.h"

struct trash_name {
    char text[32];
};

struct trash_name trash_name(size_t number);

/* Removes them all from the directory `top`. Fails with -1 and errno. */
MUST_CHECK int trash_empty(int top);
