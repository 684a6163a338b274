#include <seccomp.h>
#include <string.h>

#include "sandbox/filter.h"
#include "script/binding.h"

enum { HIGHEST_ERRNO = 133 };

static int errno_named(const char *name)
{
    for (int number = 1; name && number <= HIGHEST_ERRNO; number++)
        if (strerrorname_np(number) && strcmp(strerrorname_np(number), name) == 0)
            return number;
    return 0;
}

/* Reads the rule on top of the stack. */
static int read_rule(lua_State *L, struct filter_rule *rule, struct error *err)
{
    static const char *const tests[] = {"always", "equals", "above", "has_bits"};
    luaL_checktype(L, -1, LUA_TTABLE);
    const char *test = binding_get_string(L, -1, "test");
    const char *error_name = binding_get_string(L, -1, "error");
    *rule = (struct filter_rule){
        .call = binding_get_string(L, -1, "call"),
        .error = errno_named(error_name),
        .argument = (unsigned)binding_get_count(L, -1, "argument"),
        .value = binding_get_count(L, -1, "value"),
    };
    if (error_name && !rule->error)
        return error_set(err, EINVAL, "'%s' is not the name of an errno", error_name);
    for (size_t i = 0; rule->call && test && i < COUNT_OF(tests); i++) {
        rule->test = (enum filter_test)i;
        if (strcmp(test, tests[i]) == 0)
            return 0;
    }
    return error_set(err, EINVAL, "a rule needs a call and a known test");
}

static int compile(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    uint32_t newest_call = (uint32_t)luaL_checkinteger(L, 2);
    enum filter_default otherwise = lua_toboolean(L, 3) ? FILTER_TRAP : FILTER_ALLOW;
    size_t count = lua_objlen(L, 1);
    struct filter_rule *rules = lua_newuserdata(L, count * sizeof *rules);
    struct error err;
    for (size_t i = 0; i < count; i++) {
        lua_rawgeti(L, 1, (int)i + 1);
        if (read_rule(L, &rules[i], &err) < 0)
            return binding_fail(L, &err);
        lua_pop(L, 1);
    }
    auto_buffer struct buffer program = {0};
    if (filter_compile(rules, count, newest_call, otherwise, &program, &err) < 0)
        return binding_fail(L, &err);
    lua_pushlstring(L, program.data, program.length);
    return 1;
}

static int number_of(lua_State *L)
{
    int number = seccomp_syscall_resolve_name(luaL_checkstring(L, 1));
    if (number == __NR_SCMP_ERROR)
        return 0;
    lua_pushinteger(L, number);
    return 1;
}

static int name_of(lua_State *L)
{
    auto_free char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, (int)luaL_checkinteger(L, 1));
    lua_pushstring(L, name);
    return 1;
}

int luaopen_native_filter(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"compile", compile}, {"number_of", number_of}, {"name_of", name_of}, {0}};
    return binding_module(L, functions);
}
