#include "script/bind_channel.h"

#include <luv/luv.h>
#include <string.h>

#include "script/bind_fd.h"
#include "script/binding.h"
#include "script/callback.h"

static const char class[] = "native.Channel";

struct channel_object {
    struct channel *channel;
    struct callback receive;
};

/* Adds the value on top of the stack, and pops it. */
static void add_value(lua_State *L, struct message *message, const char *name)
{
    size_t length;
    if (strcmp(name, "fds") == 0) {
        message_add_fd(message, fd_duplicate(L, -1));
    } else if (lua_type(L, -1) == LUA_TNUMBER) {
        lua_Number number = lua_tonumber(L, -1);
        if (!(number >= 0 && number < 0x1p63))
            luaL_error(L, "'%s' is out of range", name);
        message_add_number(message, name, (uint64_t)number);
    } else if (lua_type(L, -1) == LUA_TSTRING) {
        const char *value = lua_tolstring(L, -1, &length);
        message_add(message, name, value, length);
    } else if (lua_toboolean(L, -1)) {
        message_add_text(message, name, "");
    }
    lua_pop(L, 1);
}

struct message message_from_table(lua_State *L, int index)
{
    luaL_checktype(L, index, LUA_TTABLE);
    const char *type = binding_get_string(L, index, "type");
    luaL_argcheck(L, type, index, "a message needs a type");
    auto_message struct message message = message_new(type);
    for (lua_pushnil(L); lua_next(L, index);) {
        luaL_argcheck(L, lua_type(L, -2) == LUA_TSTRING, index, "a field's name must be a string");
        const char *name = lua_tostring(L, -2);
        if (!lua_istable(L, -1) && strcmp(name, "type") != 0) {
            add_value(L, &message, name);
            continue;
        }
        for (int i = 1, count = lua_istable(L, -1) ? (int)lua_objlen(L, -1) : 0; i <= count; i++) {
            lua_rawgeti(L, -1, i);
            add_value(L, &message, name);
        }
        lua_pop(L, 1);
    }
    struct message finished = message;
    message = (struct message){0};
    return finished;
}

/* Moves the value on top of the stack to the end of the list `name` in the table beneath it. */
static void append_to_list(lua_State *L, const char *name)
{
    lua_getfield(L, -2, name);
    if (!lua_istable(L, -1)) {
        lua_pop(L, 1);
        lua_newtable(L);
        lua_pushvalue(L, -1);
        lua_setfield(L, -4, name);
    }
    lua_insert(L, -2);
    lua_rawseti(L, -2, (int)lua_objlen(L, -2) + 1);
    lua_pop(L, 1);
}

static void push_message(lua_State *L, struct message *message)
{
    lua_newtable(L);
    for (struct field field = {0}; message_next(message, &field);) {
        lua_pushlstring(L, field.value, field.length);
        if (strstr(field.name, "[]"))
            append_to_list(L, field.name);
        else
            lua_setfield(L, -2, field.name);
    }
    for (size_t i = 0; i < message->fd_count; i++) {
        fd_push(L, message_take_fd(message, i));
        append_to_list(L, "fds");
    }
}

static void on_message(void *data, struct message *message)
{
    const struct channel_object *object = data;
    lua_State *L = callback_push(&object->receive);
    if (message)
        push_message(L, message);
    callback_run(L, message ? 1 : 0);
}

struct channel *channel_check(lua_State *L, int index)
{
    const struct channel_object *object = luaL_checkudata(L, index, class);
    luaL_argcheck(L, object->channel, index, "the channel is closed");
    return object->channel;
}

static int send_message(lua_State *L)
{
    struct channel *channel = channel_check(L, 1);
    channel_send(channel, message_from_table(L, 2));
    return 0;
}

static int close_object(lua_State *L)
{
    struct channel_object *object = luaL_checkudata(L, 1, class);
    channel_close(&object->channel);
    callback_release(&object->receive);
    return 0;
}

static int open_channel(lua_State *L)
{
    static const luaL_Reg methods[] = {{"send", send_message}, {"close", close_object}, {0}};
    struct channel_object *object = binding_new_object(L, class, sizeof *object, methods);
    object->receive = callback_keep(L, 2);
    int socket = fd_duplicate(L, 1);
    object->channel = socket < 0 ? NULL : channel_open(luv_loop(L), socket, on_message, object);
    if (object->channel)
        return 1;
    struct error err;
    error_format_errno(&err, "open a channel");
    return binding_fail(L, &err);
}

int luaopen_native_channel(lua_State *L)
{
    static const luaL_Reg functions[] = {{"open", open_channel}, {0}};
    return binding_module(L, functions);
}
