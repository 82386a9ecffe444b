#include "dagent/backend/health_check.h"

#include <stdlib.h>

#include "common/base/metrics.h"
#include "common/net/proxy_header.h"
#include "common/net/socket.h"
#include "dagent/backend/check_protocol.h"
#include "dagent/backend/transport.h"

#define ANSWER_MAX (256 * KIB)

struct health_check {
    struct loop *loop;
    const struct pool *pool;
    struct server *server;
    struct timer timer; /* until the next check, or the end of this one */
    bool has_verdict;   /* from any check so far */
    uint32_t streak;    /* checks in a row that disagree with the server's state */

    struct transport transport;
    struct event event;
    struct check_protocol *check; /* once established */
    bool judged;
    size_t received;
};

DEFINE_COUNTER(checks_passed, "cssl_backend_checks_total", "outcome=\"passed\"", "Active health checks.")
DEFINE_COUNTER(checks_failed, "cssl_backend_checks_total", "outcome=\"failed\"", "Active health checks.")

/* `fault` is NULL if the check has passed. A server counts as up until its first check says otherwise. */
static void health_check_judge(struct health_check *health_check, const char *fault) {
    if (health_check->judged)
        return;
    const struct config_backend *backend = health_check->pool->backend;
    struct server *server = health_check->server;
    uint32_t needed = !health_check->has_verdict ? 1 : fault ? backend->check_fall : backend->check_rise;
    health_check->judged = health_check->has_verdict = true;
    metric_add(fault ? &checks_failed : &checks_passed, 1);
    health_check->streak = server->down == (fault != NULL) ? 0 : health_check->streak + 1;
    if (health_check->streak == 0 || health_check->streak < needed)
        return;
    health_check->streak = 0;
    server->down = fault != NULL;
    if (fault) {
        log_warning("backend %s: server %s is down: %s", backend->name, server->name, fault);
    } else {
        server_succeeded(server, backend);
        log_info("backend %s: server %s is up", backend->name, server->name);
    }
}

static void health_check_hang_up(struct health_check *health_check) {
    if (health_check->transport.fd >= 0)
        event_del(&health_check->event);
    if (health_check->check)
        transport_shut(&health_check->transport);
    transport_close(&health_check->transport, true);
    check_protocol_free(health_check->check);
    health_check->check = NULL;
}

static void health_check_rest(struct health_check *health_check) {
    health_check_hang_up(health_check);
    timer_set(&health_check->loop->scheduler, &health_check->timer,
              health_check->pool->backend->check_interval);
}

static void health_check_fail(struct health_check *health_check, const char *fault) {
    health_check_judge(health_check, fault);
    health_check_rest(health_check);
}

static void on_ready(evutil_socket_t fd, short what, void *argument);

static void health_check_wait(struct health_check *health_check, short what) {
    event_del(&health_check->event);
    event_assign(&health_check->event, health_check->loop->base, health_check->transport.fd, what, on_ready,
                 health_check);
    if (event_add(&health_check->event, NULL) != 0)
        health_check_rest(health_check);
}

static void health_check_exchange(struct health_check *health_check, struct bytes received) {
    struct buffer reply = { 0 };
    struct error error;
    enum check_protocol_verdict verdict =
        check_protocol_advance(health_check->check, received, &reply, &error);
    struct bytes part = buffer_bytes(&reply);
    transport_write(&health_check->transport, &part, part.len > 0);
    buffer_free(&reply);
    if (verdict != CHECK_PROTOCOL_PENDING)
        health_check_judge(health_check, verdict == CHECK_PROTOCOL_PASSED ? NULL : error.text);
    if (verdict != CHECK_PROTOCOL_PENDING && check_protocol_is_complete(health_check->check))
        transport_shut(&health_check->transport);
}

/* It reads on after the verdict, because a reset every few seconds would fill the server's log. */
static void health_check_converse(struct health_check *health_check) {
    struct transport *transport = &health_check->transport;
    transport_flush(transport);
    size_t len;
    do {
        uint8_t room[16 * KIB];
        len = transport_read(transport, room, sizeof room);
        health_check->received += len;
        if (!health_check->judged)
            health_check_exchange(health_check, bytes_of(room, len));
    } while (len > 0 && health_check->received < ANSWER_MAX);
    if (transport->ended)
        health_check_fail(health_check,
                          "it closed the connection without an answer; check `protocol` and `tls`");
    else if (health_check->received >= ANSWER_MAX)
        health_check_fail(health_check, "it sent 256 KiB without an answer; check `protocol` and `tls`");
    else
        health_check_wait(health_check, buffer_len(&transport->out) > 0 ? EV_READ | EV_WRITE : EV_READ);
}

static void on_ready(evutil_socket_t fd UNUSED, short what UNUSED, void *argument) {
    struct health_check *health_check = argument;
    if (health_check->check) {
        health_check_converse(health_check);
        return;
    }
    struct error error;
    enum transport_progress progress = transport_establish(&health_check->transport, &error);
    if (progress == TRANSPORT_FAILED)
        health_check_fail(health_check, error.text);
    else if (progress != TRANSPORT_READY)
        health_check_wait(health_check, progress == TRANSPORT_WANTS_READ ? EV_READ : EV_WRITE);
    else if ((health_check->check = check_protocol_new(health_check->pool->backend, health_check->server)))
        health_check_converse(health_check);
    else
        health_check_rest(health_check);
}

static void health_check_begin(struct health_check *health_check) {
    const struct config_backend *backend = health_check->pool->backend;
    struct bytes preface = { 0 };
    if (backend->send_proxy != SEND_PROXY_NO)
        preface = backend->send_proxy == SEND_PROXY_V1 ? PROXY_HEADER_V1_LOCAL : PROXY_HEADER_V2_LOCAL;
    health_check->judged = false;
    health_check->received = 0;
    if (transport_start(&health_check->transport, health_check->pool, health_check->server, preface)) {
        timer_set(&health_check->loop->scheduler, &health_check->timer, backend->check_timeout);
        event_assign(&health_check->event, health_check->loop->base, health_check->transport.fd, 0, on_ready,
                     health_check);
        health_check_wait(health_check, EV_WRITE);
    } else if (transport_lacks_resources(errno)) {
        health_check_rest(health_check); /* our own want says nothing about the server */
    } else {
        health_check_fail(health_check, strerror(errno));
    }
}

static void on_timer(struct timer *timer) {
    struct health_check *health_check = CONTAINER_OF(timer, struct health_check, timer);
    if (health_check->transport.fd >= 0)
        health_check_fail(health_check, "no answer within check_timeout; check its load and the network");
    else
        health_check_begin(health_check);
}

bool health_check_follow(struct loop *loop, const struct pool *pool, struct server *server) {
    if (pool->backend->check == CHECK_NONE) {
        health_check_stop(server);
        server->down = false;
        return true;
    }
    struct health_check *health_check = server->health_check;
    if (!health_check) {
        health_check = server->health_check = calloc(1, sizeof *health_check);
        if (!health_check)
            return false;
        *health_check = (struct health_check){
            .loop = loop, .server = server, .timer.fire = on_timer, .transport.fd = -1
        };
        timer_set(&loop->scheduler, &health_check->timer, 0);
    } else if (health_check->transport.fd < 0 &&
               pool->backend->check_interval < health_check->pool->backend->check_interval) {
        timer_set(&loop->scheduler, &health_check->timer, 0);
    }
    health_check->pool = pool;
    return true;
}

void health_check_stop(struct server *server) {
    if (!server->health_check)
        return;
    health_check_hang_up(server->health_check);
    timer_cancel(&server->health_check->timer);
    free(server->health_check);
    server->health_check = NULL;
}
