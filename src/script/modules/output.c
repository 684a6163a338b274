/* native.output: the capture of a program's streams, for one that runs without a sandbox. */
#include <luv/luv.h>

#include "sandbox/output.h"
#include "script/bind_fd.h"
#include "script/binding.h"

int luaopen_native_output(lua_State *L);

static const char class[] = "native.Output";

static int finish(lua_State *L)
{
    struct output **output = luaL_checkudata(L, 1, class);
    luaL_argcheck(L, *output, 1, "the output is closed");
    output_finish(*output);
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        const struct capture *capture = output_capture(*output, stream);
        lua_newtable(L);
        binding_set_bytes(L, "head", capture->head.data, capture->head.length);
        binding_set_bytes(L, "tail", capture->tail.data, capture->tail.length);
        binding_set_number(L, "total", (double)capture->total);
    }
    return STREAM_COUNT;
}

static int close_object(lua_State *L)
{
    struct output **output = luaL_checkudata(L, 1, class);
    if (*output)
        output_close(*output);
    *output = NULL;
    return 0;
}

static int open_output(lua_State *L)
{
    static const luaL_Reg methods[] = {{"finish", finish}, {"close", close_object}, {0}};
    size_t limit = (size_t)luaL_checknumber(L, 1);
    bool echo = lua_toboolean(L, 2);
    struct output **output = binding_new_object(L, class, sizeof(void *), methods);
    int writers[STREAM_COUNT];
    struct error err;
    *output = output_open(luv_loop(L), limit, echo, writers, &err);
    if (!*output)
        return binding_fail(L, &err);
    lua_newtable(L);
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        fd_push(L, writers[stream]);
        lua_rawseti(L, -2, stream + 1);
    }
    return 2;
}

int luaopen_native_output(lua_State *L)
{
    static const luaL_Reg functions[] = {{"open", open_output}, {0}};
    return binding_module(L, functions);
}
