/* Calls from the event loop into Lua. They run on the main thread, whichever coroutine asked for them. */
#pragma once
#include <lua.h>

/* The status for "Airlock itself failed". */
enum { EXIT_HARNESS = 125 };

struct callback {
    lua_State *L; /* NULL when there is no function */
    int reference;
};

struct callback callback_keep(lua_State *L, int index);
void callback_release(struct callback *callback);

/* Pushes the function. Push its arguments onto the state that this returns, then call `callback_run`. */
lua_State *callback_push(const struct callback *callback);
void callback_run(lua_State *L, int argument_count);

/* The same in the shape that luv wants. An error that gets this far is a bug in Airlock's own Lua, and the
 * state can no longer be trusted, so the process exits; the spawner then ends its sandboxes. */
int callback_call_or_exit(lua_State *L, int argument_count, int result_count, int flags);
