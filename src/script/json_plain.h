/* A short cut for lua/base/json/encode.lua, which every tool call and result takes. It writes only small
 * values that need no decision, exactly as that module would, and leaves all others to it. */
#pragma once
#include <lua.h>

/* native.json.encode_plain: see lua/types/native_json.lua. */
int json_encode_plain(lua_State *L);
