#include "script/json_plain.h"

#include <lauxlib.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "json/utf8.h"

enum { VALUE = 1, FILTER, ARRAY_METATABLE, FLOAT_KEYS }; /* the arguments */
enum { MAX_BYTES = 8192, MAX_DEPTH = 8, MAX_KEYS = 32 };

struct text {
    char bytes[MAX_BYTES];
    size_t length;
};

static bool put(struct text *text, const char *bytes, size_t length)
{
    if (length > MAX_BYTES - text->length)
        return false;
    memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
    return true;
}

static bool passes_filter(lua_State *L, int index)
{
    if (lua_isnil(L, FILTER))
        return true;
    lua_pushvalue(L, FILTER);
    lua_pushvalue(L, index);
    lua_call(L, 1, 1);
    bool is_unchanged = lua_rawequal(L, -1, index);
    lua_pop(L, 1);
    return is_unchanged;
}

static bool put_string(lua_State *L, int index, struct text *text)
{
    size_t length;
    const char *bytes = lua_tolstring(L, index, &length);
    if (length > MAX_BYTES || bytes[0] == '$') /* a key that starts so may need escaping */
        return false;
    if (!utf8_is_valid(bytes, length) || !passes_filter(L, index) || !put(text, "\"", 1))
        return false;
    size_t done = 0;
    for (size_t at = 0; at < length; at++) {
        char byte = bytes[at];
        if ((unsigned char)byte >= ' ' && byte != '"' && byte != '\\')
            continue;
        const char *escape = byte == '\n' ? "\\n" : byte == '"' ? "\\\"" : byte == '\\' ? "\\\\" : NULL;
        if (!escape || !put(text, bytes + done, at - done) || !put(text, escape, 2))
            return false;
        done = at + 1;
    }
    return put(text, bytes + done, length - done) && put(text, "\"", 1);
}

/* Only one that fifteen digits and no exponent can give. */
static bool put_fraction(double number, struct text *text)
{
    char digits[32];
    if (!(fabs(number) >= 0.001 && fabs(number) < 1e14) || number == floor(number))
        return false;
    size_t length = (size_t)snprintf(digits, sizeof digits, "%.15g", number);
    return strtod(digits, NULL) == number && put(text, digits, length);
}

static bool put_integer(double number, struct text *text)
{
    if (!(fabs(number) <= 0x1p53) || number != (double)(int64_t)number || (number == 0 && signbit(number)))
        return false;
    char digits[24];
    size_t first = sizeof digits;
    uint64_t rest = (uint64_t)fabs(number);
    do
        digits[--first] = (char)('0' + rest % 10);
    while ((rest /= 10) > 0);
    return (number >= 0 || put(text, "-", 1)) && put(text, digits + first, sizeof digits - first);
}

static bool put_value(lua_State *L, struct text *text, int depth);

static bool put_array(lua_State *L, int table, struct text *text, int depth)
{
    int count = 0;
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1))
        if (++count > MAX_BYTES)
            return false;
    bool fits = put(text, "[", 1);
    for (int index = 1; fits && index <= count; index++) {
        lua_rawgeti(L, table, index); /* nil if there is a hole or a named key */
        fits = (index == 1 || put(text, ",", 1)) && put_value(L, text, depth);
    }
    return fits && put(text, "]", 1);
}

/* Leaves the sorted keys on the stack. Returns how many, or -1. */
static int push_keys(lua_State *L, int table)
{
    int count = 0;
    for (lua_pushnil(L); lua_next(L, table); count++) {
        lua_pop(L, 1);
        if (lua_type(L, -1) != LUA_TSTRING || count == MAX_KEYS)
            return -1;
        int place = table + 1;
        while (place <= table + count && lua_lessthan(L, place, -1))
            place++;
        lua_pushvalue(L, -1);
        lua_insert(L, place);
    }
    return count;
}

static bool put_object(lua_State *L, int table, struct text *text, int depth)
{
    int count = push_keys(L, table);
    bool fits = count >= 0 && put(text, "{", 1);
    for (int key = table + 1; fits && key <= table + count; key++) {
        lua_pushvalue(L, key);
        lua_rawget(L, table);
        fits = (key == table + 1 || put(text, ",", 1)) && put_string(L, key, text) && put(text, ":", 1) &&
               put_value(L, text, depth);
    }
    return fits && put(text, "}", 1);
}

static bool put_table(lua_State *L, int table, struct text *text, int depth)
{
    if (depth == MAX_DEPTH || !lua_checkstack(L, MAX_KEYS + LUA_MINSTACK))
        return false;
    bool is_marked = lua_getmetatable(L, table);
    if (is_marked && !lua_rawequal(L, -1, ARRAY_METATABLE))
        return false;
    lua_pushvalue(L, table);
    lua_rawget(L, FLOAT_KEYS);
    lua_rawgeti(L, table, 1);
    bool has_floats = !lua_isnil(L, -2);
    bool is_array = is_marked || !lua_isnil(L, -1);
    lua_settop(L, table);
    return !has_floats && (is_array ? put_array : put_object)(L, table, text, depth + 1);
}

/* Writes the value on top of the stack, and pops it. */
static bool put_value(lua_State *L, struct text *text, int depth)
{
    int top = lua_gettop(L);
    int type = lua_type(L, top);
    bool written = false;
    if (type == LUA_TSTRING)
        written = put_string(L, top, text);
    else if (type == LUA_TNUMBER)
        written = put_fraction(lua_tonumber(L, top), text) || put_integer(lua_tonumber(L, top), text);
    else if (type == LUA_TBOOLEAN)
        written = lua_toboolean(L, top) ? put(text, "true", 4) : put(text, "false", 5);
    else if (type == LUA_TLIGHTUSERDATA)
        written = !lua_touserdata(L, top) && put(text, "null", 4);
    else if (type == LUA_TTABLE)
        written = put_table(L, top, text, depth);
    lua_settop(L, top - 1);
    return written;
}

int json_encode_plain(lua_State *L)
{
    luaL_checktype(L, FLOAT_KEYS, LUA_TTABLE);
    struct text text;
    text.length = 0;
    lua_pushvalue(L, VALUE);
    if (!put_value(L, &text, 0))
        return 0;
    lua_pushlstring(L, text.bytes, text.length);
    return 1;
}
