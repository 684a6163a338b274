/* native.sqlite: batches of statements on the thread pool. See lua/types/native_sqlite.lua. */
#include <inttypes.h>
#include <luv/luv.h>
#include <stdio.h>
#include <string.h>

#include "script/binding.h"
#include "script/callback.h"
#include "store/database.h"

int luaopen_native_sqlite(lua_State *L);

static const char class[] = "native.Database";
static const int64_t LARGEST_EXACT = INT64_C(1) << 53;

struct database_object {
    struct database database;
    bool busy;
};

struct batch {
    uv_work_t work;
    struct database_object *object;
    int object_reference; /* keeps it from being collected */
    struct callback done;
    bool failed;
    struct error err;
    size_t count;
    struct statement statements[];
};

/* Appends the value on top of the stack, and pops it. */
static void take_cell(lua_State *L, struct buffer *cells)
{
    int top = lua_gettop(L);
    struct cell cell = {0};
    const char *bytes = NULL;
    if (lua_type(L, top) == LUA_TSTRING) {
        cell.type = CELL_TEXT;
        bytes = lua_tolstring(L, top, &cell.length);
    } else if (lua_type(L, top) == LUA_TNUMBER || lua_isboolean(L, top)) {
        cell.real = lua_isboolean(L, top) ? lua_toboolean(L, top) : lua_tonumber(L, top);
        cell.integer = cell.real > -0x1p63 && cell.real < 0x1p63 ? (int64_t)cell.real : 0;
        cell.type = (double)cell.integer == cell.real ? CELL_INTEGER : CELL_REAL;
    } else if (lua_istable(L, top) && binding_get_string(L, top, "integer")) {
        cell.type = CELL_INTEGER;
        cell.integer = strtoll(binding_get_string(L, top, "integer"), NULL, 10);
    } else if (lua_istable(L, top)) {
        lua_getfield(L, top, "blob");
        cell.type = CELL_BLOB;
        bytes = lua_tolstring(L, -1, &cell.length);
    }
    cell_append(cells, cell, bytes);
    lua_settop(L, top - 1);
}

static void push_cell(lua_State *L, const struct buffer *cells, size_t *offset)
{
    struct cell cell;
    const char *bytes = cell_next(cells, offset, &cell);
    if (cell.type == CELL_NULL) {
        lua_pushlightuserdata(L, NULL);
    } else if (cell.type == CELL_TEXT) {
        lua_pushlstring(L, bytes, cell.length);
    } else if (cell.type == CELL_BLOB) {
        lua_newtable(L);
        binding_set_bytes(L, "blob", bytes, cell.length);
    } else if (cell.integer >= LARGEST_EXACT || cell.integer <= -LARGEST_EXACT) {
        char digits[24];
        lua_newtable(L);
        binding_set_bytes(L, "integer", digits,
                          (size_t)snprintf(digits, sizeof digits, "%" PRId64, cell.integer));
    } else {
        lua_pushnumber(L, cell.type == CELL_REAL ? cell.real : (double)cell.integer);
    }
}

static void push_row(lua_State *L, const struct statement *statement, size_t *offset)
{
    lua_createtable(L, statement->column_count, 0);
    for (int column = 1; column <= statement->column_count; column++) {
        push_cell(L, &statement->output, offset);
        lua_rawseti(L, -2, column);
    }
}

static void push_result(lua_State *L, const struct statement *statement)
{
    size_t offset = 0;
    lua_createtable(L, (int)statement->row_count, 3);
    push_row(L, statement, &offset);
    lua_setfield(L, -2, "columns");
    for (size_t row = 1; row <= statement->row_count; row++) {
        push_row(L, statement, &offset);
        lua_rawseti(L, -2, (int)row);
    }
    binding_set_number(L, "changes", statement->changes);
    binding_set_flag(L, "truncated", statement->truncated);
}

static void run_in_thread(uv_work_t *work)
{
    struct batch *batch = work->data;
    batch->failed = database_run(&batch->object->database, batch->statements, batch->count, &batch->err) < 0;
}

static void on_done(uv_work_t *work, int status)
{
    (void)status;
    auto_free struct batch *batch = work->data;
    batch->object->busy = false;
    lua_State *L = callback_push(&batch->done);
    callback_release(&batch->done);
    luaL_unref(L, LUA_REGISTRYINDEX, batch->object_reference);
    if (batch->failed) {
        binding_fail(L, &batch->err);
        lua_pushstring(L, batch->err.number == EAGAIN  ? "unchanged"
                          : batch->err.number == EBUSY ? "locked"
                                                       : NULL);
    } else {
        lua_newtable(L);
    }
    for (size_t i = 0; i < batch->count; i++) {
        if (!batch->failed) {
            push_result(L, &batch->statements[i]);
            lua_rawseti(L, -2, (int)i + 1);
        }
        buffer_free(&batch->statements[i].input);
        buffer_free(&batch->statements[i].output);
    }
    callback_run(L, batch->failed ? 3 : 1);
}

/* Reads the table on top of the stack, and pops it. */
static void take_statement(lua_State *L, struct statement *statement)
{
    int table = lua_gettop(L);
    luaL_argcheck(L, lua_istable(L, table) && lua_objlen(L, table) > 0, 2, "not a statement");
    for (int i = 1; i <= (int)lua_objlen(L, table); i++) {
        lua_rawgeti(L, table, i);
        take_cell(L, &statement->input);
    }
    statement->must_change = binding_get_flag(L, table, "must_change");
    statement->max_rows = binding_get_count(L, table, "max_rows");
    lua_pop(L, 1);
}

static int run(lua_State *L)
{
    struct database_object *object = luaL_checkudata(L, 1, class);
    luaL_argcheck(L, object->database.path && !object->busy, 1, "the database is closed or busy");
    luaL_checktype(L, 2, LUA_TTABLE);
    size_t count = lua_objlen(L, 2);
    struct callback done = callback_keep(L, 3);
    struct batch *batch = allocate_zeroed(sizeof *batch + count * sizeof batch->statements[0]);
    *batch = (struct batch){.work.data = batch, .object = object, .done = done, .count = count};
    for (size_t i = 0; i < count; i++) {
        lua_rawgeti(L, 2, (int)i + 1);
        take_statement(L, &batch->statements[i]);
    }
    lua_pushvalue(L, 1);
    batch->object_reference = luaL_ref(L, LUA_REGISTRYINDEX);
    object->busy = true;
    uv_queue_work(luv_loop(L), &batch->work, run_in_thread, on_done);
    return 0;
}

static int close_object(lua_State *L)
{
    struct database_object *object = luaL_checkudata(L, 1, class);
    if (!object->busy)
        database_close(&object->database);
    return 0;
}

static int open_database(lua_State *L)
{
    static const luaL_Reg methods[] = {{"run", run}, {"close", close_object}, {0}};
    const char *path = luaL_checkstring(L, 1);
    bool untrusted = lua_toboolean(L, 2);
    struct database_object *object = binding_new_object(L, class, sizeof *object, methods);
    object->database = (struct database){.path = strdup(path), .untrusted = untrusted};
    return 1;
}

int luaopen_native_sqlite(lua_State *L)
{
    static const luaL_Reg functions[] = {{"open", open_database}, {0}};
    return binding_module(L, functions);
}
