#include "json/quote.h"

static void append_escape(struct buffer *out, unsigned char byte)
{
    static const char SHORT_FORMS[] = {
        ['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f', ['\r'] = 'r', ['"'] = '"', ['\\'] = '\\'};
    static const char HEX[] = "0123456789abcdef";
    if (SHORT_FORMS[byte])
        buffer_append(out, (char[]){'\\', SHORT_FORMS[byte]}, 2);
    else
        buffer_append(out, (char[]){'\\', 'u', '0', '0', HEX[byte / 16], HEX[byte % 16]}, 6);
}

void json_quote(const char *text, size_t length, struct buffer *out)
{
    buffer_reserve(out, length + 2);
    buffer_append(out, "\"", 1);
    size_t copied = 0;
    for (size_t at = 0; at < length; at++) {
        unsigned char byte = (unsigned char)text[at];
        if (byte >= ' ' && byte != '"' && byte != '\\')
            continue;
        buffer_append(out, text + copied, at - copied);
        append_escape(out, byte);
        copied = at + 1;
    }
    buffer_append(out, text + copied, length - copied);
    buffer_append(out, "\"", 1);
}
