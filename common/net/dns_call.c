#include "common/net/dns_call.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/base/buffer.h"
#include "common/net/dns_message.h"
#include "common/net/socket.h"

#define READ_LEN (8 * KIB)
enum { TIMEOUT_MS = 3000 };

struct dns_call {
    struct dns_query query;
    int fd;
    struct event connected, readable;
    struct timer timeout;
    uint8_t question[DNS_QUESTION_MAX];
    size_t question_len;
    struct buffer answer; /* bounded by its 16-bit length */
};

static void call_stop(struct dns_call *call) {
    event_del(&call->connected);
    event_del(&call->readable);
    timer_cancel(&call->timeout);
}

static void call_finish(struct dns_call *call, const char *failure) {
    call_stop(call);
    call->query.done(call->query.context, failure);
}

static void on_timeout(struct timer *timer) {
    call_finish(CONTAINER_OF(timer, struct dns_call, timeout), "no answer over TCP");
}

static void on_connected(evutil_socket_t fd, short what UNUSED, void *argument) {
    struct dns_call *call = argument;
    if (send(fd, call->question, call->question_len, MSG_NOSIGNAL) != (ssize_t)call->question_len ||
        event_add(&call->readable, NULL) != 0)
        call_finish(call, "its answer needs TCP, and no connection could be made");
}

static void on_readable(evutil_socket_t fd, short what UNUSED, void *argument) {
    struct dns_call *call = argument;
    uint8_t *room = buffer_reserve(&call->answer, READ_LEN);
    ssize_t len = room ? recv(fd, room, READ_LEN, 0) : 0;
    if (len < 0 && socket_should_retry(errno))
        return;
    enum dns_answer_result result = DNS_ANSWER_BAD;
    if (len > 0) {
        buffer_commit(&call->answer, (size_t)len);
        result = dns_answer_parse(buffer_bytes(&call->answer), call->query.version, call->query.found);
    }
    if (result != DNS_ANSWER_NEED_MORE)
        call_finish(call, result == DNS_ANSWER_OK ? NULL : "no usable answer over TCP");
}

struct dns_call *dns_call_start(struct loop *loop, const struct dns_query *query) {
    struct dns_call *call = calloc(1, sizeof *call);
    if (!call)
        return NULL;
    struct writer question = writer_of(call->question, sizeof call->question);
    call->fd = dns_question_put(&question, query->name, query->version) ? socket_connect(query->server) : -1;
    if (call->fd < 0) {
        free(call);
        return NULL;
    }
    call->query = *query;
    call->question_len = question.len;
    call->timeout.fire = on_timeout;
    timer_set(&loop->scheduler, &call->timeout, TIMEOUT_MS);
    event_assign(&call->connected, loop->base, call->fd, EV_WRITE, on_connected, call);
    event_assign(&call->readable, loop->base, call->fd, EV_READ | EV_PERSIST, on_readable, call);
    if (event_add(&call->connected, NULL) == 0)
        return call;
    dns_call_free(call);
    return NULL;
}

void dns_call_free(struct dns_call *call) {
    if (!call)
        return;
    call_stop(call);
    close(call->fd);
    buffer_free(&call->answer);
    free(call);
}
