/* The files that the session's processes watch with inotify, as a development server does. */
#pragma once
#include "base/buffer.h"

/* Appends the inode number of each that is on the filesystem of `directory`, in hexadecimal and followed by a
 * space. It lists at most 500,000. */
void watched_inodes(const char *directory, struct buffer *text);
