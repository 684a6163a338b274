/* native.editor: see lua/types/native_editor.lua. There is one terminal, so there is one editor. */
#include <errno.h>
#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "script/binding.h"

int luaopen_native_editor(lua_State *L);

enum { HISTORY_ENTRIES = 1000, PROMPT_ARGUMENT = 1, COMPLETER_ARGUMENT = 2 };

static EditLine *editor;
static History *entries;
static lua_State *reader; /* has the arguments of the `read` that is under way */

static const char *prompt(EditLine *unused)
{
    (void)unused;
    return lua_tostring(reader, PROMPT_ARGUMENT);
}

static unsigned char complete(EditLine *unused, int key)
{
    (void)unused;
    (void)key;
    const LineInfo *line = el_line(editor);
    int top = lua_gettop(reader);
    lua_pushvalue(reader, COMPLETER_ARGUMENT);
    lua_pushlstring(reader, line->buffer, (size_t)(line->cursor - line->buffer));
    unsigned char action = CC_REFRESH_BEEP;
    if (lua_pcall(reader, 1, 2, 0) == 0) {
        const char *addition = lua_tostring(reader, -2);
        const char *choices = lua_tostring(reader, -1);
        if (addition && el_insertstr(editor, addition) == 0)
            action = CC_REFRESH;
        if (choices && printf("\n%s", choices) >= 0)
            action = CC_REDISPLAY;
    }
    lua_settop(reader, top);
    return action;
}

static int read_line(lua_State *L)
{
    luaL_checkstring(L, PROMPT_ARGUMENT);
    luaL_checktype(L, COMPLETER_ARGUMENT, LUA_TFUNCTION);
    reader = L;
    int count = 0;
    el_resize(editor);
    const char *line = el_gets(editor, &count);
    if (!line || count <= 0) {
        bool was_interrupted = count < 0 && errno == EINTR;
        lua_pushnil(L);
        lua_pushboolean(L, was_interrupted);
        return 2;
    }
    size_t length = strlen(line);
    lua_pushlstring(L, line, length - (line[length - 1] == '\n'));
    return 1;
}

static int load_history(lua_State *L)
{
    HistEvent event;
    const char *path = luaL_checkstring(L, 1);
    history(entries, &event, H_CLEAR);
    history(entries, &event, H_LOAD, path);
    return 0;
}

static int remember(lua_State *L)
{
    HistEvent event;
    history(entries, &event, H_ENTER, luaL_checkstring(L, 1));
    if (lua_isstring(L, 2))
        history(entries, &event, H_SAVE, lua_tostring(L, 2));
    return 0;
}

static void bind_keys(void)
{
    static const char *const keys[][2] = {
        {"^I", "complete"},           {"^R", "em-inc-search-prev"},      {"^W", "ed-delete-prev-word"},
        {"^U", "vi-kill-line-prev"},  {"\\e[3~", "ed-delete-next-char"}, {"\\e[1~", "ed-move-to-beg"},
        {"\\e[4~", "ed-move-to-end"}, {"\\e[1;5C", "em-next-word"},      {"\\e[1;5D", "ed-prev-word"},
    };
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_ADDFN, "complete", "Complete a name", complete);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        el_set(editor, EL_BIND, keys[i][0], keys[i][1], NULL);
    el_source(editor, NULL);
}

int luaopen_native_editor(lua_State *L)
{
    static const luaL_Reg functions[] = {
        {"read", read_line}, {"load_history", load_history}, {"remember", remember}, {0}};
    /* In the C locale, as under sudo or in a container, libedit would drop all that is not ASCII. */
    if (!setlocale(LC_CTYPE, "") || strcmp(nl_langinfo(CODESET), "UTF-8") != 0)
        (void)setlocale(LC_CTYPE, "C.UTF-8");
    editor = el_init("airlock", stdin, stdout, stderr);
    entries = history_init();
    if (!editor || !entries)
        return luaL_error(L, "cannot start the line editor");
    HistEvent event;
    history(entries, &event, H_SETSIZE, HISTORY_ENTRIES);
    history(entries, &event, H_SETUNIQUE, 1);
    el_set(editor, EL_HIST, history, entries);
    el_set(editor, EL_PROMPT, prompt);
    el_set(editor, EL_SIGNAL, 1);
    bind_keys();
    return binding_module(L, functions);
}
