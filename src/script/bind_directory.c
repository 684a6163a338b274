/* Lists a directory. luv's own fs_scandir keeps every request for good in version 1.44, which Debian 12 has.
 */
#include <luv/luv.h>

#include "base/cleanup.h"
#include "script/binding.h"
#include "script/callback.h"

struct listing {
    uv_fs_t request;
    struct callback done;
};

static const char *kind_name(uv_dirent_type_t type)
{
    if (type == UV_DIRENT_FILE)
        return "file";
    if (type == UV_DIRENT_DIR)
        return "directory";
    return type == UV_DIRENT_LINK ? "link" : "other";
}

/* Pushes the names, nil and their kinds; or nil, a message like luv's, and nil. */
static int push_outcome(lua_State *L, uv_fs_t *request, int status)
{
    if (status < 0) {
        lua_pushnil(L);
        lua_pushfstring(L, "%s: %s", uv_err_name(status), uv_strerror(status));
        lua_pushnil(L);
    } else {
        lua_createtable(L, status, 0);
        lua_pushnil(L);
        lua_createtable(L, status, 0);
        uv_dirent_t entry;
        for (int i = 1; uv_fs_scandir_next(request, &entry) == 0; i++) {
            lua_pushstring(L, entry.name);
            lua_rawseti(L, -4, i);
            lua_pushstring(L, kind_name(entry.type));
            lua_rawseti(L, -2, i);
        }
    }
    uv_fs_req_cleanup(request);
    return 3;
}

static void on_listed(uv_fs_t *request)
{
    auto_free struct listing *listing = request->data;
    lua_State *L = callback_push(&listing->done);
    callback_release(&listing->done);
    callback_run(L, push_outcome(L, request, (int)request->result));
}

static int list(lua_State *L)
{
    const char *path = luaL_checkstring(L, 1);
    if (lua_isnoneornil(L, 2)) {
        uv_fs_t request;
        return push_outcome(L, &request, uv_fs_scandir(luv_loop(L), &request, path, 0, NULL));
    }
    struct callback done = callback_keep(L, 2);
    struct listing *listing = allocate_zeroed(sizeof *listing);
    listing->done = done;
    listing->request.data = listing;
    int status = uv_fs_scandir(luv_loop(L), &listing->request, path, 0, on_listed);
    if (status < 0) {
        listing->request.result = status;
        on_listed(&listing->request);
    }
    return 0;
}

int luaopen_native_directory(lua_State *L)
{
    static const luaL_Reg functions[] = {{"list", list}, {0}};
    return binding_module(L, functions);
}
