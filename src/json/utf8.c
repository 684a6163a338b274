#include "json/utf8.h"

static const char REPLACEMENT_CHARACTER[] = "\xEF\xBF\xBD";

/* Returns 0 for a byte that starts no character. */
static size_t announced_length(unsigned char lead)
{
    if (lead < 0x80)
        return 1;
    if (lead < 0xC2 || lead > 0xF4)
        return 0;
    if (lead < 0xE0)
        return 2;
    return lead < 0xF0 ? 3 : 4;
}

/* The second byte is what rules out overlong forms, surrogates and values above U+10FFFF. */
static bool may_follow(unsigned char lead, size_t position, unsigned char byte)
{
    if (byte < 0x80 || byte > 0xBF)
        return false;
    if (position > 1)
        return true;
    switch (lead) {
    case 0xE0:
        return byte >= 0xA0;
    case 0xED:
        return byte <= 0x9F;
    case 0xF0:
        return byte >= 0x90;
    case 0xF4:
        return byte <= 0x8F;
    default:
        return true;
    }
}

/* Counts the first byte and those after it that still belong to its character. */
static size_t sequence_length(const char *text, size_t length)
{
    const unsigned char *bytes = (const unsigned char *)text;
    size_t announced = announced_length(bytes[0]);
    size_t found = 1;
    while (found < announced && found < length && may_follow(bytes[0], found, bytes[found]))
        found++;
    return found;
}

size_t utf8_character_length(const char *text, size_t length)
{
    if (length == 0)
        return 0;
    size_t found = sequence_length(text, length);
    return found == announced_length((unsigned char)text[0]) ? found : 0;
}

static size_t valid_prefix_length(const char *text, size_t length)
{
    size_t at = 0;
    while (at < length) {
        size_t step = (unsigned char)text[at] < 0x80 ? 1 : utf8_character_length(text + at, length - at);
        if (step == 0)
            break;
        at += step;
    }
    return at;
}

bool utf8_is_valid(const char *text, size_t length)
{
    return valid_prefix_length(text, length) == length;
}

void utf8_repair(const char *text, size_t length, struct buffer *out)
{
    size_t at = 0;
    while (at < length) {
        size_t valid = valid_prefix_length(text + at, length - at);
        buffer_append(out, text + at, valid);
        at += valid;
        if (at < length) {
            buffer_append(out, REPLACEMENT_CHARACTER, sizeof REPLACEMENT_CHARACTER - 1);
            at += sequence_length(text + at, length - at);
        }
    }
}
