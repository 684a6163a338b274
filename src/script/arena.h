/* Keeps Lua's small objects together in huge pages. After a pause, a request otherwise spends much of
 * its time in page faults and misses of the TLB. */
#pragma once
#include <lua.h>

/* For a new state that is never closed. Does nothing if the memory cannot be had. */
void arena_attach(lua_State *L);
