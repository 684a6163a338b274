/* A pipe or socket as the source of a stream. It is read only while the client keeps up. */
#pragma once
#include "base/error.h"
#include "net/server/types.h"

/* Takes over the pipe or socket `fd`, and copies it to the stream until its end. With a delimiter that is not
 * empty, only whole frames are copied. */
MUST_CHECK int exchange_pump(struct exchange *exchange, int fd, const char *delimiter,
                             size_t delimiter_length, struct error *err);

/* Both do nothing without a pump. `pump_continue` reads more if there is room. */
void pump_continue(struct exchange *exchange);
void pump_stop(struct exchange *exchange, int error);
