/* Messages over a socket, on the event loop. */
#pragma once
#include <uv.h>

#include "base/message.h"

struct channel;

/* The receiver may take descriptors out of `message`, which is NULL, once, when nothing more will come. Then
 * errno is ECONNRESET if the peer is gone. With any other, such as EMFILE, it may live on. */
typedef void channel_receiver(void *data, struct message *message);

/* Takes over `socket`. Returns NULL with errno set. */
struct channel *channel_open(uv_loop_t *loop, int socket, channel_receiver *receive, void *data);

/* Takes over `message`. A failure shows as the peer being gone. */
void channel_send(struct channel *channel, struct message message);

/* Drops what is unsent, stops all callbacks and clears the pointer. Safe from a receiver, and on NULL. */
void channel_close(struct channel **channel);
