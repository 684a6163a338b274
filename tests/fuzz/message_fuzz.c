/* Bytes from another process. What is accepted as a message must be written back as the same bytes. */
#include <sys/socket.h>

#include "base/io.h"
#include "base/message.h"
#include "fuzz.h"

void fuzz_seeds(void)
{
    SEED("\x1a\0\0\0type\0\x04\0\0\0open\0n\0\x05\0\0\00012345\0");
    SEED("\x0b\0\0\0type\0\x01\0\0\0a\0\x0b\0\0\0type\0\x01\0\0\0b\0");
}

static void check(const struct message *message)
{
    auto_message struct message copy = {0};
    buffer_append(&copy.bytes, message->bytes.data, sizeof(uint32_t));
    for (struct field field = {0}; message_next(message, &field);) {
        REQUIRE(field.value[field.length] == '\0');
        message_add(&copy, field.name, field.value, field.length);
        message_number(message, field.name);
        REQUIRE(strlen(message_text(message, field.name)) < message->bytes.length);
    }
    REQUIRE(copy.bytes.length == message->bytes.length);
    REQUIRE(memcmp(copy.bytes.data, message->bytes.data, copy.bytes.length) == 0);
}

void fuzz_one(const char *data, size_t size)
{
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    auto_close int sender = ends[0];
    auto_close int receiver = ends[1];
    auto_message struct message message = {0};
    const size_t cuts[] = {0, size / 3, size};
    for (size_t i = 1; i < COUNT_OF(cuts); i++) {
        REQUIRE(write_all(sender, data + cuts[i - 1], cuts[i] - cuts[i - 1]) == 0);
        enum transfer transfer;
        while ((transfer = message_read(receiver, &message, 4096)) == TRANSFER_DONE) {
            check(&message);
            message_free(&message);
        }
        if (transfer == TRANSFER_FAILED)
            return;
    }
}
