/* A program's output, as the bindings of a sandbox and of a bare subprocess both give it to Lua. */
#pragma once
#include <lua.h>

#include "sandbox/output.h"
#include "script/callback.h"

extern const char *const stream_names[STREAM_COUNT];

/* Pushes { head, tail, total }. */
void capture_push(lua_State *L, const struct capture *capture);

/* Keeps the function at `index` in `tap`, and calls it with a stream's name and each new piece of it.
 * `output` may be NULL. */
void output_tap_with(lua_State *L, int index, struct output *output, struct callback *tap);
