/* A file as a response. Reading can wait for a disk, and the last close on an overlay can sync a whole
 * filesystem, so both happen on other threads. */
#pragma once
#include <uv.h>

#include "net/server/types.h"

/* Takes over `fd`. The result goes to one of the next two. */
struct file_source *file_source_new(uv_loop_t *loop, int fd, uint64_t offset, uint64_t length);
void file_source_start(struct exchange *exchange, struct file_source *file);
void file_source_discard(struct file_source *file);

/* Both do nothing without a file. `file_source_continue` reads more if there is room. */
void file_source_continue(struct exchange *exchange);
void file_source_stop(struct exchange *exchange);
