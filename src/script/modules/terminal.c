/* native.terminal: see lua/types/native_terminal.lua. */
#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "script/binding.h"

int luaopen_native_terminal(lua_State *L);

enum { EXIT_INTERRUPTED = 130, PRESSES_TO_LEAVE = 3 };

static lua_State *state;
static volatile sig_atomic_t presses;
static volatile sig_atomic_t is_protecting;
static volatile sig_atomic_t is_held;

/* It stays set, so that it carries the error past every pcall. */
static void raise_interrupt(lua_State *L, lua_Debug *where)
{
    (void)where;
    if (is_held)
        return;
    lua_pushliteral(L, "interrupted");
    lua_error(L);
}

/* No hook reaches into a C function, such as a pattern match, so there the only way out is to leave. */
static void on_interrupt(int number)
{
    (void)number;
    presses = is_held ? 1 : presses + 1;
    if (!is_protecting)
        return;
    if (presses >= PRESSES_TO_LEAVE) {
        static const char message[] = "\nairlock: the code cannot be interrupted, so the REPL ends\n";
        ssize_t ignored = write(STDERR_FILENO, message, sizeof message - 1);
        (void)ignored;
        _exit(EXIT_INTERRUPTED);
    }
    /* Lua makes this one function safe to call from a handler. */
    lua_sethook(state, raise_interrupt, LUA_MASKCOUNT, 1); // NOLINT(bugprone-signal-handler,cert-sig30-c)
}

static int protect(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TFUNCTION);
    lua_settop(L, 1);
    presses = 0;
    is_held = false;
    is_protecting = true;
    int status = lua_pcall(L, 0, 1, 0);
    is_protecting = false;
    lua_sethook(L, NULL, 0, 0);
    lua_pushboolean(L, status == 0);
    lua_insert(L, -2);
    return 2;
}

static int hold_interrupt(lua_State *L)
{
    is_held = lua_toboolean(L, 1);
    return 0;
}

static int is_interrupted(lua_State *L)
{
    lua_pushboolean(L, presses > 0);
    return 1;
}

static int take_interrupt(lua_State *L)
{
    lua_pushboolean(L, presses > 0);
    presses = 0;
    return 1;
}

static int columns(lua_State *L)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0 || size.ws_col == 0)
        return 0;
    lua_pushinteger(L, size.ws_col);
    return 1;
}

int luaopen_native_terminal(lua_State *L)
{
    static const luaL_Reg functions[] = {{"protect", protect},
                                         {"hold_interrupt", hold_interrupt},
                                         {"is_interrupted", is_interrupted},
                                         {"take_interrupt", take_interrupt},
                                         {"columns", columns},
                                         {0}};
    /* Hooks belong to all of a LuaJIT state's threads, so any that stays alive will do. */
    state = lua_newthread(L);
    luaL_ref(L, LUA_REGISTRYINDEX);
    /* Without SA_RESTART, so that reading from the terminal ends too. */
    if (sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, NULL) < 0)
        return luaL_error(L, "cannot catch Ctrl-C");
    return binding_module(L, functions);
}
