#include "base/message.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>

#include <cmocka.h>

enum { ROOMY = 4 * 1024 * 1024 };

static int sender, receiver;

static int set_up(void **state)
{
    (void)state;
    int ends[2];
    assert_return_code(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), errno);
    sender = ends[0];
    receiver = ends[1];
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    close_fd(&sender);
    close_fd(&receiver);
    return 0;
}

static void assert_read_fails(size_t max_length, int number)
{
    auto_message struct message message = {0};
    assert_int_equal(message_read(receiver, &message, max_length), TRANSFER_FAILED);
    assert_int_equal(errno, number);
}

static void reads_a_message_that_arrives_byte_by_byte(void **state)
{
    (void)state;
    auto_message struct message sent = message_new("hello");
    uint32_t length = (uint32_t)(sent.bytes.length - sizeof length);
    memcpy(sent.bytes.data, &length, sizeof length);
    auto_message struct message got = {0};
    for (size_t i = 0; i < sent.bytes.length; i++) {
        assert_int_equal(message_read(receiver, &got, length), TRANSFER_PARTIAL);
        assert_int_equal(write(sender, sent.bytes.data + i, 1), 1);
    }
    assert_int_equal(message_read(receiver, &got, length), TRANSFER_DONE);
    assert_true(message_is(&got, "hello"));
}

static void resumes_a_large_write_and_sends_its_descriptor_once(void **state)
{
    (void)state;
    static char large[ROOMY / 2];
    for (size_t i = 0; i < sizeof large; i++)
        large[i] = (char)(i % 251);
    auto_message struct message sent = message_new("large");
    message_add(&sent, "bytes", large, sizeof large);
    message_add_fd(&sent, dup(STDERR_FILENO));
    assert_int_equal(message_write(sender, &sent), TRANSFER_PARTIAL);
    auto_message struct message got = {0};
    while (message_read(receiver, &got, ROOMY) == TRANSFER_PARTIAL)
        assert_int_not_equal(message_write(sender, &sent), TRANSFER_FAILED);
    struct field field;
    assert_true(message_find(&got, "bytes", &field));
    assert_int_equal(field.length, sizeof large);
    assert_memory_equal(field.value, large, sizeof large);
    assert_int_equal(got.fd_count, 1);
}

static void keeps_descriptors_with_their_own_message(void **state)
{
    (void)state;
    struct message carrier = message_new("second");
    message_add_fd(&carrier, dup(STDERR_FILENO));
    assert_int_equal(message_send(sender, message_new("first")), 0);
    assert_int_equal(message_send(sender, carrier), 0);
    auto_message struct message first = {0};
    auto_message struct message second = {0};
    assert_int_equal(message_read(receiver, &first, ROOMY), TRANSFER_DONE);
    assert_int_equal(message_read(receiver, &second, ROOMY), TRANSFER_DONE);
    assert_int_equal(message_take_fd(&first, 0), -1);
    int fd = second.fds[0];
    assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
    message_free(&second);
    assert_int_equal(fcntl(fd, F_GETFD), -1);
}

static void does_not_send_a_message_that_lost_a_descriptor(void **state)
{
    (void)state;
    struct message crowded = message_new("crowded");
    for (int i = 0; i <= MESSAGE_MAX_FDS; i++)
        message_add_fd(&crowded, dup(STDERR_FILENO));
    assert_int_equal(message_send(sender, crowded), -1);
    struct message closed = message_new("closed");
    message_add_fd(&closed, -1);
    assert_int_equal(message_send(sender, closed), -1);
}

static void refuses_a_body_cut_short_anywhere(void **state)
{
    (void)state;
    auto_message struct message whole = message_new("hello");
    for (uint32_t length = 0; length < whole.bytes.length - sizeof length; length++) {
        memcpy(whole.bytes.data, &length, sizeof length);
        assert_int_equal(write(sender, whole.bytes.data, sizeof length + length), sizeof length + length);
        assert_read_fails(ROOMY, EBADMSG);
    }
}

static void refuses_an_unterminated_value_and_trailing_bytes(void **state)
{
    (void)state;
    struct message unterminated = message_new("hello");
    unterminated.bytes.data[unterminated.bytes.length - 1] = 'x';
    assert_int_equal(message_send(sender, unterminated), 0);
    assert_read_fails(ROOMY, EBADMSG);
    struct message trailing = message_new("hello");
    buffer_append(&trailing.bytes, "x", 1);
    assert_int_equal(message_send(sender, trailing), 0);
    assert_read_fails(ROOMY, EBADMSG);
}

static void refuses_an_oversized_message_from_its_header(void **state)
{
    (void)state;
    uint32_t length = 101;
    assert_int_equal(write(sender, &length, sizeof length), sizeof length);
    assert_read_fails(100, EMSGSIZE);
}

static void reports_a_lost_peer_without_a_signal(void **state)
{
    (void)state;
    assert_int_equal(write(sender, "ab", 2), 2);
    close_fd(&sender);
    assert_read_fails(ROOMY, ECONNRESET);
    assert_int_equal(message_send(receiver, message_new("hello")), -1);
    assert_int_equal(errno, ECONNRESET);
}

static void gives_nothing_for_a_field_of_the_wrong_form(void **state)
{
    (void)state;
    auto_message struct message message = message_new("fields");
    message_add(&message, "nul", "a\0b", 3);
    assert_string_equal(message_text(&message, "nul"), "");
    message_add_number(&message, "number", INT64_MAX);
    assert_int_equal(message_number(&message, "number"), INT64_MAX);
    const char *const wrong[] = {"-1", " 1", "1x", "99999999999999999999"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        message_add_text(&message, wrong[i], wrong[i]);
        assert_int_equal(message_number(&message, wrong[i]), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(reads_a_message_that_arrives_byte_by_byte, set_up, tear_down),
        cmocka_unit_test_setup_teardown(resumes_a_large_write_and_sends_its_descriptor_once, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(keeps_descriptors_with_their_own_message, set_up, tear_down),
        cmocka_unit_test_setup_teardown(does_not_send_a_message_that_lost_a_descriptor, set_up, tear_down),
        cmocka_unit_test_setup_teardown(refuses_a_body_cut_short_anywhere, set_up, tear_down),
        cmocka_unit_test_setup_teardown(refuses_an_unterminated_value_and_trailing_bytes, set_up, tear_down),
        cmocka_unit_test_setup_teardown(refuses_an_oversized_message_from_its_header, set_up, tear_down),
        cmocka_unit_test_setup_teardown(reports_a_lost_peer_without_a_signal, set_up, tear_down),
        cmocka_unit_test_setup_teardown(gives_nothing_for_a_field_of_the_wrong_form, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
