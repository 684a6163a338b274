#include "script/callback.h"

#include <lauxlib.h>
#include <luv/luv.h>
#include <stdio.h>
#include <unistd.h>

struct callback callback_keep(lua_State *L, int index)
{
    luaL_checktype(L, index, LUA_TFUNCTION);
    lua_pushvalue(L, index);
    int reference = luaL_ref(L, LUA_REGISTRYINDEX);
    return (struct callback){.L = luv_state(L), .reference = reference};
}

void callback_release(struct callback *callback)
{
    if (callback->L)
        luaL_unref(callback->L, LUA_REGISTRYINDEX, callback->reference);
    callback->L = NULL;
}

lua_State *callback_push(const struct callback *callback)
{
    luaL_checkstack(callback->L, LUA_MINSTACK, "callback");
    lua_rawgeti(callback->L, LUA_REGISTRYINDEX, callback->reference);
    return callback->L;
}

static int add_traceback(lua_State *L)
{
    luaL_traceback(L, L, lua_tostring(L, 1), 1);
    return 1;
}

int callback_call_or_exit(lua_State *L, int argument_count, int result_count, int flags)
{
    (void)flags;
    int handler = lua_gettop(L) - argument_count;
    lua_pushcfunction(L, add_traceback);
    lua_insert(L, handler);
    if (lua_pcall(L, argument_count, result_count, handler) != 0) {
        dprintf(STDERR_FILENO, "airlock: internal error: %s\n", lua_tostring(L, -1));
        _exit(EXIT_HARNESS);
    }
    lua_remove(L, handler);
    return lua_gettop(L) - handler + 1;
}

void callback_run(lua_State *L, int argument_count)
{
    callback_call_or_exit(L, argument_count, 0, 0);
}
