/* Standard error, written without waiting. O_NONBLOCK is no help: it would also reach every other process
 * that shares the descriptor. */
#include <limits.h>
#include <poll.h>

#include "script/binding.h"

int luaopen_native_stderr(lua_State *L);

/* A pipe that polls as writable takes PIPE_BUF bytes at once. */
static int write_some(lua_State *L)
{
    size_t length;
    const char *text = luaL_checklstring(L, 1, &length);
    size_t written = 0;
    struct pollfd output = {.fd = STDERR_FILENO, .events = POLLOUT};
    while (written < length && poll(&output, 1, 0) > 0) {
        size_t rest = length - written;
        ssize_t count = write(STDERR_FILENO, text + written, rest < PIPE_BUF ? rest : PIPE_BUF);
        if (count <= 0)
            break;
        written += (size_t)count;
    }
    lua_pushnumber(L, (lua_Number)written);
    return 1;
}

int luaopen_native_stderr(lua_State *L)
{
    static const luaL_Reg functions[] = {{"write_some", write_some}, {0}};
    return binding_module(L, functions);
}
