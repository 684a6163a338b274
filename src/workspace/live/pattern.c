#include "workspace/live/pattern.h"

#include <stdint.h>
#include <string.h>

#include "json/utf8.h"

enum { LONGEST_CHARACTER = 4 };

enum verdict { MALFORMED, DIFFERENT, SAME };

/* Packs a character's bytes into a number, which orders as code points do. A stray byte stands alone. */
static uint32_t take_character(const char **text)
{
    size_t length = utf8_character_length(*text, strnlen(*text, LONGEST_CHARACTER));
    uint32_t character = (unsigned char)*(*text)++;
    for (size_t i = 1; i < length; i++)
        character = character << 8 | (unsigned char)*(*text)++;
    return character;
}

/* Returns 0 at the end of the pattern. */
static uint32_t take_literal(const char **pattern)
{
    if (**pattern == '\\')
        ++*pattern;
    return **pattern ? take_character(pattern) : 0;
}

static uint32_t take_bound(const char **pattern)
{
    return **pattern == ']' || **pattern == '-' ? 0 : take_literal(pattern);
}

static enum verdict take_class(const char **pattern, uint32_t character)
{
    bool negated = **pattern == '^';
    bool found = false;
    *pattern += negated;
    do {
        uint32_t low = take_bound(pattern);
        uint32_t high = low;
        if (low && **pattern == '-') {
            ++*pattern;
            high = take_bound(pattern);
        }
        if (!high)
            return MALFORMED;
        found |= low <= character && character <= high;
    } while (**pattern != ']');
    ++*pattern;
    return found != negated ? SAME : DIFFERENT;
}

/* Compares one character with the next element of the pattern. */
static enum verdict take_element(const char **pattern, uint32_t character)
{
    if (**pattern == '?' || **pattern == '[')
        return *(*pattern)++ == '?' ? SAME : take_class(pattern, character);
    uint32_t literal = take_literal(pattern);
    if (!literal)
        return MALFORMED;
    return literal == character ? SAME : DIFFERENT;
}

bool pattern_is_valid(const char *pattern)
{
    while (*pattern)
        if (take_element(&pattern, 0) == MALFORMED)
            return false;
    return true;
}

bool pattern_matches(const char *pattern, const char *name)
{
    /* Only the latest star ever needs to take more. */
    const char *after_star = NULL;
    const char *star_end = NULL;
    while (*name) {
        if (*pattern == '*') {
            after_star = ++pattern;
            star_end = name;
        } else if (take_element(&pattern, take_character(&name)) != SAME) {
            if (!after_star)
                return false;
            take_character(&star_end);
            pattern = after_star;
            name = star_end;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}
