/* An exchange as a Lua object. */
#pragma once
#include <lua.h>

#include "net/server/exchange.h"

/* Takes over the caller's reference. */
void http_exchange_push(lua_State *L, struct exchange *exchange);
