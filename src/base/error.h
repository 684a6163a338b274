/* A failure as a sentence for people and an errno for code. Functions return -1 and fill one in. */
#pragma once
#include "base/cleanup.h"

struct error {
    int number;
    char text[512];
};

void error_format(struct error *err, int number, const char *format, ...) PRINTF_LIKE(3);

/* Says "cannot <what>: <errno's text>". */
void error_format_errno(struct error *err, const char *what, ...) PRINTF_LIKE(2);

/* Macros, so that the compiler and the analyser see the -1. */
#define error_set(err, number, ...) (error_format(err, number, __VA_ARGS__), -1)
#define error_errno(err, ...) (error_format_errno(err, __VA_ARGS__), -1)
