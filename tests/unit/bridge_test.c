#include "bridge/bridge.h"

#include <arpa/inet.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>

#include <cmocka.h>

#define TOKEN "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static uv_loop_t loop;
static struct bridge *bridge;
static struct sockaddr_un address;
static socklen_t address_length;
static int client;
static const char filler[BRIDGE_MAX_REQUEST_BYTES + 1];

static struct observations {
    int requests, oversized, wrong_uids;
    int calls[2 * BRIDGE_MAX_CALLS];
    size_t last_length;
    char last_start[16];
} seen;

static void on_request(void *data, int call, const char *json, size_t length)
{
    (void)data;
    assert_in_range(seen.requests, 0, COUNT_OF(seen.calls) - 1);
    seen.calls[seen.requests++] = call;
    seen.last_length = length;
    if (json)
        snprintf(seen.last_start, sizeof seen.last_start, "%.*s", length < 8 ? (int)length : 8, json);
    else
        seen.oversized++;
}

static void on_wrong_uid(void *data, uid_t uid)
{
    (void)data;
    assert_int_equal(uid, geteuid());
    seen.wrong_uids++;
}

static void settle(void)
{
    for (int i = 0; i < 100; i++)
        uv_run(&loop, UV_RUN_NOWAIT);
}

static int connect_client(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    assert_return_code(connect(fd, (struct sockaddr *)&address, address_length), errno);
    return fd;
}

static void open_for(uid_t uid)
{
    static const struct bridge_events events = {on_request, on_wrong_uid};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    /* Given no name, the kernel picks an unused abstract one. */
    address = (struct sockaddr_un){.sun_family = AF_UNIX};
    address_length = sizeof address;
    assert_return_code(bind(listener, (struct sockaddr *)&address, sizeof address.sun_family), errno);
    assert_return_code(getsockname(listener, (struct sockaddr *)&address, &address_length), errno);
    struct error err;
    bridge = bridge_open(&loop, listener, uid, TOKEN, &events, NULL, &err);
    assert_non_null(bridge);
    client = connect_client();
}

static int set_up(void **state)
{
    (void)state;
    signal(SIGPIPE, SIG_IGN);
    seen = (struct observations){0};
    assert_int_equal(uv_loop_init(&loop), 0);
    open_for(geteuid());
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    close_fd(&client);
    bridge_close(bridge);
    uv_run(&loop, UV_RUN_DEFAULT);
    return uv_loop_close(&loop);
}

static void send_bytes(int fd, const void *bytes, size_t length)
{
    for (size_t sent = 0; sent < length; settle()) {
        ssize_t count = write(fd, (const char *)bytes + sent, length - sent);
        assert_return_code(count, errno);
        sent += (size_t)count;
    }
}

static void send_header(int fd, size_t length)
{
    uint32_t header = htonl((uint32_t)length);
    send_bytes(fd, &header, sizeof header);
}

static void send_request(int fd, const char *json)
{
    send_header(fd, strlen(json));
    send_bytes(fd, json, strlen(json));
}

static void answer(int request)
{
    bridge_answer(bridge, seen.calls[request], "\"ok\":true", 9);
    settle();
}

static const char *next_answer(int fd)
{
    static char json[256];
    uint32_t header = 0;
    assert_int_equal(read(fd, &header, sizeof header), sizeof header);
    assert_in_range(ntohl(header), 1, sizeof json - 1);
    memset(json, 0, sizeof json);
    assert_int_equal(read(fd, json, ntohl(header)), ntohl(header));
    return json;
}

static void waits_for_the_whole_of_a_frame(void **state)
{
    (void)state;
    const char frame[] = "\0\0\0\3[1]";
    for (size_t i = 0; i < sizeof frame - 1; i++) {
        assert_int_equal(seen.requests, 0);
        send_bytes(client, &frame[i], 1);
    }
    assert_int_equal(seen.requests, 1);
    assert_string_equal(seen.last_start, "[1]");
}

static void answers_each_request_once_with_its_ordinal(void **state)
{
    (void)state;
    send_bytes(client, "\0\0\0\0\0\0\0\2{}", 10);
    assert_int_equal(seen.requests, 2);
    answer(1);
    answer(1);
    bridge_answer(bridge, -1, "", 0);
    bridge_answer(bridge, BRIDGE_MAX_CALLS, "", 0);
    answer(0);
    assert_string_equal(next_answer(client), "{\"id\":2,\"ok\":true}");
    assert_string_equal(next_answer(client), "{\"id\":1,\"ok\":true}");
}

static void skips_an_oversized_request_and_reads_the_next(void **state)
{
    (void)state;
    send_header(client, BRIDGE_MAX_REQUEST_BYTES);
    send_bytes(client, filler, BRIDGE_MAX_REQUEST_BYTES);
    assert_int_equal(seen.last_length, BRIDGE_MAX_REQUEST_BYTES);
    send_header(client, sizeof filler);
    assert_int_equal(seen.oversized, 1);
    send_bytes(client, filler, sizeof filler);
    send_request(client, "[3]");
    assert_int_equal(seen.requests, 3);
    assert_string_equal(seen.last_start, "[3]");
}

static void holds_requests_back_until_a_call_is_free(void **state)
{
    (void)state;
    send_bytes(client, filler, (BRIDGE_MAX_CALLS + 2) * sizeof(uint32_t));
    assert_int_equal(seen.requests, BRIDGE_MAX_CALLS);
    answer(0);
    assert_int_equal(seen.requests, BRIDGE_MAX_CALLS + 1);
}

static void pauses_only_the_client_that_does_not_read(void **state)
{
    (void)state;
    send_request(client, "[1]");
    bridge_answer(bridge, seen.calls[0], filler, 4 * 1024 * 1024);
    send_request(client, "[2]");
    auto_close int other = connect_client();
    send_request(other, "[3]");
    assert_int_equal(seen.requests, 2);
    assert_string_equal(seen.last_start, "[3]");
    char sink[65536];
    while (read(client, sink, sizeof sink) > 0)
        settle();
    assert_string_equal(seen.last_start, "[2]");
}

static void bounds_the_bytes_promised_to_unfinished_requests(void **state)
{
    (void)state;
    int hoarders[4];
    for (size_t i = 0; i < COUNT_OF(hoarders); i++) {
        hoarders[i] = connect_client();
        send_header(hoarders[i], BRIDGE_MAX_REQUEST_BYTES);
    }
    send_request(client, "{}");
    assert_int_equal(seen.requests, 0);
    for (size_t i = 0; i < COUNT_OF(hoarders); i++)
        close_fd(&hoarders[i]);
    settle();
    assert_int_equal(seen.requests, 1);
}

static void drops_the_answers_of_a_lost_connection(void **state)
{
    (void)state;
    for (int i = 0; i < 3; i++)
        send_request(client, "{}");
    close_fd(&client);
    answer(0);
    client = connect_client();
    send_request(client, "{}");
    answer(1);
    answer(2);
    answer(3);
    assert_string_equal(next_answer(client), "{\"id\":1,\"ok\":true}");
    char extra;
    assert_int_equal(read(client, &extra, 1), -1);
}

static void answers_a_client_that_has_finished_sending_and_then_closes(void **state)
{
    (void)state;
    send_request(client, "{}");
    assert_return_code(shutdown(client, SHUT_WR), errno);
    settle();
    answer(0);
    assert_string_equal(next_answer(client), "{\"id\":1,\"ok\":true}");
    char extra;
    assert_int_equal(read(client, &extra, 1), 0);
}

static void turns_another_uid_away_unread(void **state)
{
    (void)state;
    close_fd(&client);
    bridge_close(bridge);
    open_for(geteuid() + 1);
    send_bytes(client, "\0\0\0\2{}", 6);
    assert_int_equal(seen.wrong_uids, 1);
    assert_int_equal(seen.requests, 0);
    assert_non_null(strstr(next_answer(client), "\"code\":\"unauthorized\""));
}

static void matches_only_the_whole_token(void **state)
{
    (void)state;
    char token[] = TOKEN;
    assert_true(bridge_token_matches(bridge, token, BRIDGE_TOKEN_LENGTH));
    assert_false(bridge_token_matches(bridge, token, 0));
    assert_false(bridge_token_matches(bridge, token, BRIDGE_TOKEN_LENGTH + 1));
    token[BRIDGE_TOKEN_LENGTH - 1] = 'x';
    assert_false(bridge_token_matches(bridge, token, BRIDGE_TOKEN_LENGTH));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(waits_for_the_whole_of_a_frame, set_up, tear_down),
        cmocka_unit_test_setup_teardown(answers_each_request_once_with_its_ordinal, set_up, tear_down),
        cmocka_unit_test_setup_teardown(skips_an_oversized_request_and_reads_the_next, set_up, tear_down),
        cmocka_unit_test_setup_teardown(holds_requests_back_until_a_call_is_free, set_up, tear_down),
        cmocka_unit_test_setup_teardown(pauses_only_the_client_that_does_not_read, set_up, tear_down),
        cmocka_unit_test_setup_teardown(bounds_the_bytes_promised_to_unfinished_requests, set_up, tear_down),
        cmocka_unit_test_setup_teardown(drops_the_answers_of_a_lost_connection, set_up, tear_down),
        cmocka_unit_test_setup_teardown(answers_a_client_that_has_finished_sending_and_then_closes, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(turns_another_uid_away_unread, set_up, tear_down),
        cmocka_unit_test_setup_teardown(matches_only_the_whole_token, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
