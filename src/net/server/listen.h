/* Listening sockets. These calls block and start no thread. Each returns a descriptor that the caller owns,
 * or -1 with `err` set. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

MUST_CHECK int listen_tcp(const char *host, const char *port, struct error *err);

/* The socket gets mode 0600. One that nobody listens on is replaced. `directory` may be of any length. */
MUST_CHECK int listen_unix(const char *directory, const char *name, struct error *err);

enum { ADDRESS_TEXT_SIZE = 96 };

/* Writes the socket's own end as "HOST:PORT". False unless it is a TCP socket. */
bool local_tcp_address(int socket, char text[ADDRESS_TEXT_SIZE]);
