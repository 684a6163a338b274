/* The directory that holds Airlock's executables and its late-loaded Lua modules. It is opened once, at
 * start, because the way there may be closed to a process that has dropped its privileges. */
#pragma once

/* A child of `child_start` inherits it under this number. */
enum { INHERITED_INSTALLATION_FD = 3 };

/* A descriptor that stays open, or -1 before one of the functions below has succeeded. */
extern int installation_fd;
/* Ends in a slash. Only the host has it. */
extern const char *const installation_path;

/* These return -1 with errno set. */
int installation_open(void);
int installation_inherit(void);
