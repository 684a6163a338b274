/* native.redis: see lua/types/native_redis.lua. */
#include <hiredis/hiredis.h>

#include "script/binding.h"

int luaopen_native_redis(lua_State *L);

static const char class[] = "native.RedisReader";

enum { MAX_WORDS = 32, MAX_DEPTH = 8 };

static void free_command(char **command)
{
    redisFreeCommand(*command);
}

static int format(lua_State *L)
{
    const char *words[MAX_WORDS];
    size_t lengths[MAX_WORDS];
    int count = lua_gettop(L);
    luaL_argcheck(L, count > 0 && count <= MAX_WORDS, 1, "a command has 1 to 32 words");
    for (int i = 0; i < count; i++)
        words[i] = luaL_checklstring(L, i + 1, &lengths[i]);
    __attribute__((cleanup(free_command))) char *command = NULL;
    long long length = redisFormatCommandArgv(&command, count, words, lengths);
    if (length < 0)
        return luaL_error(L, "not enough memory");
    lua_pushlstring(L, command, (size_t)length);
    return 1;
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH */
static void push_reply(lua_State *L, const redisReply *reply, int depth)
{
    if (reply->type == REDIS_REPLY_STRING || reply->type == REDIS_REPLY_STATUS) {
        lua_pushlstring(L, reply->str, reply->len);
    } else if (reply->type == REDIS_REPLY_INTEGER) {
        lua_pushnumber(L, (double)reply->integer);
    } else if (reply->type == REDIS_REPLY_ERROR) {
        lua_newtable(L);
        binding_set_bytes(L, "error", reply->str, reply->len);
    } else if (reply->type == REDIS_REPLY_ARRAY && depth < MAX_DEPTH) {
        lua_createtable(L, (int)reply->elements, 0);
        for (size_t i = 0; i < reply->elements; i++) {
            push_reply(L, reply->element[i], depth + 1);
            lua_rawseti(L, -2, (int)i + 1);
        }
    } else {
        lua_pushboolean(L, false);
    }
}

static void free_reply(void **reply)
{
    freeReplyObject(*reply);
}

static int feed(lua_State *L)
{
    redisReader *reader = *(redisReader **)luaL_checkudata(L, 1, class);
    size_t length;
    const char *bytes = luaL_checklstring(L, 2, &length);
    luaL_argcheck(L, reader, 1, "the reader is closed");
    lua_newtable(L);
    int status = redisReaderFeed(reader, bytes, length);
    for (int count = 1; status == REDIS_OK; count++) {
        __attribute__((cleanup(free_reply))) void *reply = NULL;
        status = redisReaderGetReply(reader, &reply);
        if (status == REDIS_OK && !reply)
            return 1;
        if (status == REDIS_OK) {
            push_reply(L, reply, 0);
            lua_rawseti(L, -2, count);
        }
    }
    lua_pushnil(L);
    lua_pushstring(L, reader->errstr);
    return 2;
}

static int close_reader(lua_State *L)
{
    redisReader **reader = (redisReader **)luaL_checkudata(L, 1, class);
    if (*reader)
        redisReaderFree(*reader);
    *reader = NULL;
    return 0;
}

static int new_reader(lua_State *L)
{
    static const luaL_Reg methods[] = {{"feed", feed}, {"close", close_reader}, {0}};
    redisReader **reader = (redisReader **)binding_new_object(L, class, sizeof(redisReader *), methods);
    *reader = redisReaderCreate();
    return *reader ? 1 : luaL_error(L, "not enough memory");
}

int luaopen_native_redis(lua_State *L)
{
    static const luaL_Reg functions[] = {{"format", format}, {"reader", new_reader}, {0}};
    return binding_module(L, functions);
}
