/* Closes descriptors on the thread pool. The last close of a file can free gigabytes, or sync the whole
 * filesystem under an overlay. */
#include <luv/luv.h>

#include "script/binding.h"

int luaopen_native_closer(lua_State *L);

struct closing {
    uv_work_t work;
    int fd;
};

static void close_in_thread(uv_work_t *work)
{
    struct closing *closing = work->data;
    close_fd(&closing->fd);
}

static void on_closed(uv_work_t *work, int status)
{
    (void)status;
    free(work->data);
}

static int close_in_background(lua_State *L)
{
    int *fd = luaL_checkudata(L, 1, "native.Fd");
    if (*fd < 0)
        return 0;
    struct closing *closing = allocate_zeroed(sizeof *closing);
    closing->work.data = closing;
    closing->fd = take_fd(fd);
    uv_queue_work(luv_loop(L), &closing->work, close_in_thread, on_closed);
    return 0;
}

int luaopen_native_closer(lua_State *L)
{
    static const luaL_Reg functions[] = {{"close", close_in_background}, {0}};
    return binding_module(L, functions);
}
