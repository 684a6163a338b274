/* Bytes from a program, in pieces of a size that the first byte chooses. Every whole frame must arrive. */
#include "bridge/bridge.h"

#include <arpa/inet.h>
#include <sys/param.h>
#include <sys/un.h>

#include "base/io.h"
#include "fuzz.h"

static const char token[BRIDGE_TOKEN_LENGTH + 1] =
    "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

struct exchange {
    struct bridge *bridge;
    const char *next; /* the frame that is due */
    const char *end;
};

void fuzz_seeds(void)
{
    SEED("\x02\0\0\0\x02{}\0\0\0\0\0\0\0\x07{\"a\":1}");
    SEED("\xff\0\0\0\x01x\x01\0\0\x01too large");
}

static size_t length_due(const struct exchange *exchange)
{
    uint32_t header;
    memcpy(&header, exchange->next, sizeof header);
    return ntohl(header);
}

static bool is_frame_due(const struct exchange *exchange)
{
    size_t left = (size_t)(exchange->end - exchange->next);
    return left >= sizeof(uint32_t) && length_due(exchange) <= left - sizeof(uint32_t);
}

static void on_request(void *data, int index, const char *json, size_t length)
{
    struct exchange *exchange = data;
    if (json) {
        REQUIRE(is_frame_due(exchange) && length == length_due(exchange));
        REQUIRE(memcmp(json, exchange->next + sizeof(uint32_t), length) == 0);
        REQUIRE(bridge_token_matches(exchange->bridge, json, length) ==
                (length == BRIDGE_TOKEN_LENGTH && memcmp(json, token, length) == 0));
        exchange->next += sizeof(uint32_t) + length;
    } else {
        REQUIRE(length_due(exchange) > BRIDGE_MAX_REQUEST_BYTES);
    }
    bridge_answer(exchange->bridge, index, "\"ok\":true", 9);
}

static void on_wrong_uid(void *data, uid_t uid)
{
    (void)data, (void)uid;
    abort();
}

static void turn(uv_loop_t *loop, int client)
{
    char answers[4096];
    uv_run(loop, UV_RUN_NOWAIT);
    while (recv(client, answers, sizeof answers, MSG_DONTWAIT) > 0) {
    }
}

void fuzz_one(const char *data, size_t size)
{
    if (size == 0)
        return;
    /* Given no name, the kernel picks an unused abstract one. */
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    socklen_t address_length = sizeof address;
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    REQUIRE(bind(listener, (struct sockaddr *)&address, sizeof address.sun_family) == 0);
    REQUIRE(getsockname(listener, (struct sockaddr *)&address, &address_length) == 0);

    static const struct bridge_events events = {on_request, on_wrong_uid};
    uv_loop_t *loop = uv_default_loop();
    struct exchange exchange = {.next = data + 1, .end = data + size};
    struct error err;
    exchange.bridge = bridge_open(loop, listener, geteuid(), token, &events, &exchange, &err);
    auto_close int client = socket(AF_UNIX, SOCK_STREAM, 0);
    REQUIRE(exchange.bridge && connect(client, (struct sockaddr *)&address, address_length) == 0);

    size_t piece = (unsigned char)data[0] + 1 + size / 64;
    for (size_t at = 1; at < size; at += piece) {
        REQUIRE(write_all(client, data + at, MIN(piece, size - at)) == 0);
        turn(loop, client);
    }
    for (size_t turns = 0; is_frame_due(&exchange); turns++) {
        REQUIRE(turns < size);
        turn(loop, client);
    }
    bridge_close(exchange.bridge);
    uv_run(loop, UV_RUN_DEFAULT);
}
