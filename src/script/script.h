/* The process's Lua state, with every binding and the default event loop. */
#pragma once

/* Calls the `main` function of a bundled module with a list of the arguments, and returns its exit status. */
int script_main(const char *module, int count, char *const *arguments);
