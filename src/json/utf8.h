/* UTF-8 as RFC 3629 has it: no overlong forms, no surrogates, nothing above U+10FFFF. */
#pragma once
#include "base/buffer.h"

/* The length of the character that starts `text`, or 0 if it is malformed or cut short. */
size_t utf8_character_length(const char *text, size_t length);

bool utf8_is_valid(const char *text, size_t length);

/* Appends `text` with one U+FFFD for each malformed sequence, as Python's errors="replace" does. */
void utf8_repair(const char *text, size_t length, struct buffer *out);
