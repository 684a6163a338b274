/* native.smtp: see lua/types/native_smtp.lua. */
#include "net/smtp.h"

#include <luv/luv.h>

#include "script/binding.h"
#include "script/callback.h"

int luaopen_native_smtp(lua_State *L);

static const char class[] = "native.Delivery";

enum { MAX_RECIPIENTS = 100 };

struct delivery_object {
    struct smtp_delivery *delivery;
    struct callback notify;
    /* These keep the object, and the text that the thread reads, from being collected. */
    int own_reference;
    int message_reference;
};

static void on_done(void *data, const struct error *failure, bool is_in_doubt)
{
    struct delivery_object *object = data;
    lua_State *L = callback_push(&object->notify);
    lua_pushstring(L, failure ? failure->text : NULL);
    lua_pushboolean(L, is_in_doubt);
    object->delivery = NULL;
    callback_release(&object->notify);
    luaL_unref(L, LUA_REGISTRYINDEX, object->message_reference);
    luaL_unref(L, LUA_REGISTRYINDEX, object->own_reference);
    callback_run(L, 2);
}

static int close_object(lua_State *L)
{
    const struct delivery_object *object = luaL_checkudata(L, 1, class);
    if (object->delivery)
        smtp_cancel(object->delivery);
    return 0;
}

static int start(lua_State *L)
{
    static const luaL_Reg methods[] = {{"close", close_object}, {0}};
    luaL_checktype(L, 1, LUA_TTABLE);
    luaL_checktype(L, 2, LUA_TTABLE);
    luaL_checktype(L, 4, LUA_TFUNCTION);
    const char *recipients[MAX_RECIPIENTS];
    struct smtp_request request = {
        .url = binding_get_string(L, 1, "url"),
        .from = binding_get_string(L, 1, "from"),
        .username = binding_get_string(L, 1, "username"),
        .password = binding_get_string(L, 1, "password"),
        .allow_plain_text = binding_get_flag(L, 1, "allow_plain_text"),
        .recipients = recipients,
        .recipient_count = lua_objlen(L, 2),
    };
    request.message = luaL_checklstring(L, 3, &request.message_length);
    luaL_argcheck(L, request.recipient_count <= MAX_RECIPIENTS, 2, "too many recipients");
    for (size_t i = 0; i < request.recipient_count; i++) {
        lua_rawgeti(L, 2, (int)i + 1);
        luaL_checktype(L, -1, LUA_TSTRING);
        recipients[i] = lua_tostring(L, -1);
        lua_pop(L, 1);
    }

    struct delivery_object *object = binding_new_object(L, class, sizeof *object, methods);
    object->notify = callback_keep(L, 4);
    lua_pushvalue(L, 3);
    object->message_reference = luaL_ref(L, LUA_REGISTRYINDEX);
    lua_pushvalue(L, -1);
    object->own_reference = luaL_ref(L, LUA_REGISTRYINDEX);
    struct error err;
    object->delivery = smtp_start(luv_loop(L), &request, on_done, object, &err);
    if (!object->delivery)
        on_done(object, &err, false);
    return 1;
}

int luaopen_native_smtp(lua_State *L)
{
    static const luaL_Reg functions[] = {{"start", start}, {0}};
    return binding_module(L, functions);
}
