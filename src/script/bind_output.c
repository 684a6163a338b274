#include "script/bind_output.h"

#include "script/binding.h"

const char *const stream_names[STREAM_COUNT] = {"stdout", "stderr", "report"};

void capture_push(lua_State *L, const struct capture *capture)
{
    lua_newtable(L);
    binding_set_bytes(L, "head", capture->head.data, capture->head.length);
    binding_set_bytes(L, "tail", capture->tail.data, capture->tail.length);
    binding_set_number(L, "total", (double)capture->total);
}

static void on_output(void *tap, enum stream stream, const char *bytes, size_t length)
{
    lua_State *L = callback_push(tap);
    lua_pushstring(L, stream_names[stream]);
    lua_pushlstring(L, bytes, length);
    callback_run(L, 2);
}

void output_tap_with(lua_State *L, int index, struct output *output, struct callback *tap)
{
    callback_release(tap);
    *tap = callback_keep(L, index);
    if (output)
        output_tap(output, on_output, tap);
}
