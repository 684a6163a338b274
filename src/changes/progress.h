/* Tells the host, a few times a second, how a long request is going. */
#pragma once
#include <stddef.h>

/* A `total` of 0 is not known. */
void progress_tell(const char *phase, size_t done, size_t total);
