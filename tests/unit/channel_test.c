#include "loop/channel.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/socket.h>

#include <cmocka.h>

static uv_loop_t loop;
static struct channel *near, *far;
static int far_socket;
static uint64_t received, endings, close_after;

static void on_message(void *data, struct message *message)
{
    (void)data;
    if (!message) {
        endings++;
        return;
    }
    assert_int_equal(message_number(message, "ordinal"), ++received);
    if (received == close_after)
        channel_close(&near);
}

static int set_up(void **state)
{
    (void)state;
    received = endings = close_after = 0;
    assert_int_equal(uv_loop_init(&loop), 0);
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    far_socket = ends[1];
    near = channel_open(&loop, ends[0], on_message, NULL);
    return near ? 0 : -1;
}

static int tear_down(void **state)
{
    (void)state;
    channel_close(&near);
    channel_close(&far);
    close_fd(&far_socket);
    uv_run(&loop, UV_RUN_DEFAULT);
    return uv_loop_close(&loop);
}

static void settle(void)
{
    for (int i = 0; i < 1000; i++)
        uv_run(&loop, UV_RUN_NOWAIT);
}

static struct message numbered(uint64_t ordinal, size_t padding)
{
    static const char zeros[1024 * 1024];
    struct message message = message_new("test");
    message_add_number(&message, "ordinal", ordinal);
    message_add(&message, "padding", zeros, padding);
    return message;
}

static void delivers_in_order_more_than_the_socket_holds(void **state)
{
    (void)state;
    far = channel_open(&loop, take_fd(&far_socket), on_message, NULL);
    for (uint64_t i = 1; i <= 200; i++)
        channel_send(far, numbered(i, i % 50 == 1 ? 1024 * 1024 : 0));
    settle();
    assert_int_equal(received, 200);
    assert_int_equal(endings, 0);
}

static void delivers_a_lost_peers_last_words_and_then_one_ending(void **state)
{
    (void)state;
    /* Left unread, this makes the peer's exit an error on the socket. */
    channel_send(near, numbered(1, 0));
    for (uint64_t i = 1; i <= 100; i++)
        assert_int_equal(message_send(far_socket, numbered(i, 0)), 0);
    close_fd(&far_socket);
    settle();
    channel_send(near, numbered(2, 0));
    settle();
    assert_int_equal(received, 100);
    assert_int_equal(endings, 1);
}

static void ends_when_the_peer_sends_nonsense(void **state)
{
    (void)state;
    assert_int_equal(write(far_socket, "\xFF\xFF\xFF\xFF", 4), 4);
    settle();
    assert_int_equal(received, 0);
    assert_int_equal(endings, 1);
}

static void ends_when_a_message_cannot_be_sent(void **state)
{
    (void)state;
    struct message broken = numbered(1, 0);
    message_add_fd(&broken, -1);
    channel_send(near, broken);
    settle();
    assert_int_equal(endings, 1);
}

static void falls_silent_when_its_receiver_closes_it(void **state)
{
    (void)state;
    close_after = 1;
    channel_send(near, numbered(1, 1024 * 1024));
    assert_int_equal(message_send(far_socket, numbered(1, 0)), 0);
    assert_int_equal(message_send(far_socket, numbered(2, 0)), 0);
    settle();
    assert_null(near);
    assert_int_equal(received, 1);
    assert_int_equal(endings, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(delivers_in_order_more_than_the_socket_holds, set_up, tear_down),
        cmocka_unit_test_setup_teardown(delivers_a_lost_peers_last_words_and_then_one_ending, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(ends_when_the_peer_sends_nonsense, set_up, tear_down),
        cmocka_unit_test_setup_teardown(ends_when_a_message_cannot_be_sent, set_up, tear_down),
        cmocka_unit_test_setup_teardown(falls_silent_when_its_receiver_closes_it, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
