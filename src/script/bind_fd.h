/* A descriptor as a Lua object, which is closed at the latest when it is collected. */
#pragma once
#include <lua.h>

/* Takes over `fd`. */
void fd_push(lua_State *L, int fd);

/* Returns a duplicate for the caller to own, or -1 with errno set. */
int fd_duplicate(lua_State *L, int index);
