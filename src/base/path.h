/* Paths that someone else chose. Nothing here follows a symbolic link or leaves the starting directory. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

#include "base/cleanup.h"

/* True for "/a/b"; false for "/", a relative path, or one with an empty, "." or ".." part. */
bool path_is_normal(const char *path);

/* True if the normal path `path` is `directory` or lies beneath it. */
bool path_is_within(const char *path, const char *directory);

struct unique_name {
    char text[32];
};

/* For the moment in which a file needs a name that nobody else uses. */
struct unique_name unique_name(void);

/* These return a close-on-exec descriptor that the caller owns, or -1 with errno set. */
MUST_CHECK int open_beneath(int root, const char *path, int flags, mode_t mode);

/* Opens a directory with O_PATH, making whatever is missing, like `mkdir -p`. */
MUST_CHECK int make_directories_beneath(int root, const char *path);

/* The same for one that is likely to be missing, and then gets `mode`. */
MUST_CHECK int make_directory_beneath(int root, const char *path, mode_t mode);

/* The same for the directory that holds `path`. Points `name` at the last part of `path`. */
MUST_CHECK int make_parent_beneath(int root, const char *path, const char **name);
