/* Text as a JSON string. */
#pragma once
#include "base/buffer.h"

/* Appends `text` in quotes, escaping only what must be. It is valid JSON if `text` is valid UTF-8. */
void json_quote(const char *text, size_t length, struct buffer *out);
