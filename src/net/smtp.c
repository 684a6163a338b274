#include "net/smtp.h"

#include <curl/curl.h>
#include <stdatomic.h>
#include <string.h>

enum { CONNECT_TIMEOUT_S = 15, RESPONSE_TIMEOUT_S = 60 };

struct smtp_delivery {
    uv_async_t ended;
    uv_thread_t thread;
    smtp_done *done;
    void *data;
    atomic_bool is_cancelled;
    /* The rest belongs to the thread until it is joined. */
    CURL *easy;
    struct curl_slist *recipients;
    const char *unsent;
    size_t unsent_length;
    CURLcode code;
    char curl_message[CURL_ERROR_SIZE];
    char refusal[200];
};

static void free_delivery(uv_handle_t *ended)
{
    struct smtp_delivery *delivery = (struct smtp_delivery *)ended;
    curl_easy_cleanup(delivery->easy);
    curl_slist_free_all(delivery->recipients);
    free(delivery);
}

static size_t read_message(char *bytes, size_t size, size_t count, void *data)
{
    struct smtp_delivery *delivery = data;
    if (atomic_load(&delivery->is_cancelled))
        return CURL_READFUNC_ABORT;
    size_t length = size * count < delivery->unsent_length ? size * count : delivery->unsent_length;
    memcpy(bytes, delivery->unsent, length);
    delivery->unsent += length;
    delivery->unsent_length -= length;
    return length;
}

/* libcurl's own messages leave out the server's reason. */
static size_t note_refusal(char *line, size_t size, size_t length, void *data)
{
    (void)size;
    struct smtp_delivery *delivery = data;
    if (length > 3 && (line[0] == '4' || line[0] == '5') && !delivery->refusal[0]) {
        size_t kept = length < sizeof delivery->refusal ? length : sizeof delivery->refusal - 1;
        memcpy(delivery->refusal, line, kept);
        delivery->refusal[strcspn(delivery->refusal, "\r\n")] = '\0';
    } else if (length > 3 && line[0] == '3') {
        delivery->refusal[0] = '\0'; /* the conversation went on */
    }
    return length;
}

static int check_cancelled(void *data, curl_off_t to_get, curl_off_t got, curl_off_t to_send, curl_off_t sent)
{
    (void)to_get, (void)got, (void)to_send, (void)sent;
    return atomic_load(&((struct smtp_delivery *)data)->is_cancelled);
}

static curl_socket_t open_socket(void *data, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)data, (void)purpose;
    return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

#define SET(option, value) (curl_easy_setopt(delivery->easy, CURLOPT_##option, value) == CURLE_OK)

static bool set_common_options(struct smtp_delivery *delivery)
{
    return SET(ERRORBUFFER, delivery->curl_message) && SET(NOSIGNAL, 1L) && SET(PROXY, "") &&
           SET(PROTOCOLS_STR, "smtp,smtps") && SET(FORBID_REUSE, 1L) &&
           SET(CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S) &&
           SET(SERVER_RESPONSE_TIMEOUT, (long)RESPONSE_TIMEOUT_S) && SET(OPENSOCKETFUNCTION, open_socket) &&
           SET(UPLOAD, 1L) && SET(READFUNCTION, read_message) && SET(READDATA, delivery) &&
           SET(HEADERFUNCTION, note_refusal) && SET(HEADERDATA, delivery) && SET(NOPROGRESS, 0L) &&
           SET(XFERINFOFUNCTION, check_cancelled) && SET(XFERINFODATA, delivery);
}

static bool set_request(struct smtp_delivery *delivery, const struct smtp_request *request)
{
    for (size_t i = 0; i < request->recipient_count; i++) {
        struct curl_slist *longer = curl_slist_append(delivery->recipients, request->recipients[i]);
        if (!longer)
            return false;
        delivery->recipients = longer;
    }
    return SET(URL, request->url) && SET(MAIL_FROM, request->from) && SET(MAIL_RCPT, delivery->recipients) &&
           SET(INFILESIZE_LARGE, (curl_off_t)request->message_length) &&
           SET(USE_SSL, (long)(request->allow_plain_text ? CURLUSESSL_NONE : CURLUSESSL_ALL)) &&
           (!request->username || (SET(USERNAME, request->username) && SET(PASSWORD, request->password)));
}

static void deliver(void *data)
{
    struct smtp_delivery *delivery = data;
    delivery->code = curl_easy_perform(delivery->easy);
    curl_easy_cleanup(delivery->easy);
    delivery->easy = NULL;
    uv_async_send(&delivery->ended);
}

static void on_ended(uv_async_t *ended)
{
    struct smtp_delivery *delivery = (struct smtp_delivery *)ended;
    uv_thread_join(&delivery->thread);
    uv_close((uv_handle_t *)ended, free_delivery);
    if (delivery->code == CURLE_OK) {
        delivery->done(delivery->data, NULL, false);
        return;
    }
    struct error failure;
    bool was_refused = delivery->refusal[0] != '\0';
    if (was_refused)
        error_format(&failure, EIO, "the server answered %s", delivery->refusal);
    else
        error_format(&failure, EIO, "%s",
                     delivery->curl_message[0] ? delivery->curl_message : curl_easy_strerror(delivery->code));
    delivery->done(delivery->data, &failure, !was_refused && delivery->unsent_length == 0);
}

struct smtp_delivery *smtp_start(uv_loop_t *loop, const struct smtp_request *request, smtp_done *done,
                                 void *data, struct error *err)
{
    static bool is_set_up;
    is_set_up = is_set_up || curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
    struct smtp_delivery *delivery = allocate_zeroed(sizeof *delivery);
    if (uv_async_init(loop, &delivery->ended, on_ended) < 0) {
        free(delivery);
        error_format(err, EMFILE, "there is no descriptor left for sending mail");
        return NULL;
    }
    delivery->done = done;
    delivery->data = data;
    delivery->unsent = request->message;
    delivery->unsent_length = request->message_length;
    delivery->easy = is_set_up ? curl_easy_init() : NULL;
    if (!delivery->easy || !set_common_options(delivery) || !set_request(delivery, request))
        error_format(err, EINVAL, "libcurl did not accept the mail");
    else if (uv_thread_create(&delivery->thread, deliver, delivery) < 0)
        error_format(err, EAGAIN, "cannot start a thread for sending mail");
    else
        return delivery;
    uv_close((uv_handle_t *)&delivery->ended, free_delivery);
    return NULL;
}

void smtp_cancel(struct smtp_delivery *delivery)
{
    atomic_store(&delivery->is_cancelled, true);
}
