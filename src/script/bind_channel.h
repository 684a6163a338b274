/* Messages as Lua tables: { type = "...", name = value or { value, ... }, fds = { fd, ... } }. */
#pragma once
#include <lua.h>

#include "loop/channel.h"

/* The message gets duplicates of the descriptors. */
struct message message_from_table(lua_State *L, int index);

struct channel *channel_check(lua_State *L, int index);
