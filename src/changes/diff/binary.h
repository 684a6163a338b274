/* A file's bytes in the form of git's binary patches: deflated, then in base 85. */
#pragma once
#include <stdio.h>

#include "base/cleanup.h"

MUST_CHECK int binary_write_literal(const char *bytes, size_t length, FILE *out);
