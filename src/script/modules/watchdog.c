/* native.watchdog: see lua/types/native_watchdog.lua. */
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include "script/binding.h"
#include "script/callback.h"

int luaopen_native_watchdog(lua_State *L);

static void give_up(int number)
{
    (void)number;
    static const char message[] = "airlock: stuck in the app's Lua\n";
    ssize_t ignored = write(STDERR_FILENO, message, sizeof message - 1);
    (void)ignored;
    _exit(EXIT_HARNESS);
}

static int reset(lua_State *L)
{
    struct itimerval timer = {.it_value.tv_sec = luaL_checkinteger(L, 1)};
    if (signal(SIGVTALRM, give_up) == SIG_ERR || setitimer(ITIMER_VIRTUAL, &timer, NULL) < 0)
        return luaL_error(L, "cannot set the watchdog");
    return 0;
}

int luaopen_native_watchdog(lua_State *L)
{
    static const luaL_Reg functions[] = {{"reset", reset}, {0}};
    return binding_module(L, functions);
}
