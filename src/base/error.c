#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_format(struct error *err, int number, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err->text, sizeof err->text, format, arguments);
    va_end(arguments);
    err->number = number;
}

void error_format_errno(struct error *err, const char *what, ...)
{
    int number = errno;
    char action[400];
    va_list arguments;
    va_start(arguments, what);
    vsnprintf(action, sizeof action, what, arguments);
    va_end(arguments);
    error_format(err, number, "cannot %s: %s", action, strerror(number));
}
