#include "dagent/backend/health_check.h"

#include <stdlib.h>

#include "common/base/metrics.h"
#include "common/net/proxy_header.h"
#include "common/net/socket.h"
#include "dagent/backend/check_protocol.h"
#include "dagent/backend/transport.h"

#define ANSWER_MAX (256 * KIB)

struct probe {
    struct loop *loop;
    const struct pool *pool;
    struct server *server;
    struct timer timer; /* until the next check, or the end of this one */
    bool has_verdict;   /* from any check so far */
    uint32_t streak;    /* checks in a row that disagree with the server's state */

    struct transport transport;
    struct event event;
    struct checkup *checkup; /* once established */
    bool judged;
    size_t received;
};

DEFINE_COUNTER(checks_passed, "cssl_backend_checks_total", "outcome=\"passed\"", "Active health checks.")
DEFINE_COUNTER(checks_failed, "cssl_backend_checks_total", "outcome=\"failed\"", "Active health checks.")

/* `fault` is NULL if the check has passed. A server counts as up until its first check says otherwise. */
static void probe_judge(struct probe *probe, const char *fault) {
    if (probe->judged)
        return;
    const struct config_backend *backend = probe->pool->backend;
    struct server *server = probe->server;
    uint32_t needed = !probe->has_verdict ? 1 : fault ? backend->check_fall : backend->check_rise;
    probe->judged = probe->has_verdict = true;
    metric_add(fault ? &checks_failed : &checks_passed, 1);
    probe->streak = server->down == (fault != NULL) ? 0 : probe->streak + 1;
    if (probe->streak == 0 || probe->streak < needed)
        return;
    probe->streak = 0;
    server->down = fault != NULL;
    if (fault) {
        log_warning("backend %s: server %s is down: %s", backend->name, server->name, fault);
    } else {
        server_succeeded(server, backend);
        log_info("backend %s: server %s is up", backend->name, server->name);
    }
}

static void probe_hang_up(struct probe *probe) {
    if (probe->transport.fd >= 0)
        event_del(&probe->event);
    if (probe->checkup)
        transport_shut(&probe->transport);
    transport_close(&probe->transport, true);
    checkup_free(probe->checkup);
    probe->checkup = NULL;
}

static void probe_rest(struct probe *probe) {
    probe_hang_up(probe);
    timer_set(&probe->loop->agenda, &probe->timer, probe->pool->backend->check_interval);
}

static void probe_fail(struct probe *probe, const char *fault) {
    probe_judge(probe, fault);
    probe_rest(probe);
}

static void on_ready(evutil_socket_t fd, short what, void *argument);

static void probe_wait(struct probe *probe, short what) {
    event_del(&probe->event);
    event_assign(&probe->event, probe->loop->base, probe->transport.fd, what, on_ready, probe);
    if (event_add(&probe->event, NULL) != 0)
        probe_rest(probe);
}

static void probe_exchange(struct probe *probe, struct bytes received) {
    struct buffer reply = { 0 };
    struct error error;
    enum checkup_verdict verdict = checkup_advance(probe->checkup, received, &reply, &error);
    struct bytes part = buffer_bytes(&reply);
    transport_write(&probe->transport, &part, part.len > 0);
    buffer_free(&reply);
    if (verdict != CHECKUP_PENDING)
        probe_judge(probe, verdict == CHECKUP_PASSED ? NULL : error.text);
    if (verdict != CHECKUP_PENDING && checkup_is_complete(probe->checkup))
        transport_shut(&probe->transport);
}

/* It reads on after the verdict, because a reset every few seconds would fill the server's log. */
static void probe_converse(struct probe *probe) {
    struct transport *transport = &probe->transport;
    transport_flush(transport);
    size_t len;
    do {
        uint8_t room[16 * KIB];
        len = transport_read(transport, room, sizeof room);
        probe->received += len;
        if (!probe->judged)
            probe_exchange(probe, bytes_of(room, len));
    } while (len > 0 && probe->received < ANSWER_MAX);
    if (transport->ended)
        probe_fail(probe, "it closed the connection without an answer; check `protocol` and `tls`");
    else if (probe->received >= ANSWER_MAX)
        probe_fail(probe, "it sent 256 KiB without an answer; check `protocol` and `tls`");
    else
        probe_wait(probe, buffer_len(&transport->out) > 0 ? EV_READ | EV_WRITE : EV_READ);
}

static void on_ready(evutil_socket_t fd UNUSED, short what UNUSED, void *argument) {
    struct probe *probe = argument;
    if (probe->checkup) {
        probe_converse(probe);
        return;
    }
    struct error error;
    enum transport_progress progress = transport_establish(&probe->transport, &error);
    if (progress == TRANSPORT_FAILED)
        probe_fail(probe, error.text);
    else if (progress != TRANSPORT_READY)
        probe_wait(probe, progress == TRANSPORT_WANTS_READ ? EV_READ : EV_WRITE);
    else if ((probe->checkup = checkup_new(probe->pool->backend, probe->server)))
        probe_converse(probe);
    else
        probe_rest(probe);
}

static void probe_begin(struct probe *probe) {
    const struct config_backend *backend = probe->pool->backend;
    struct bytes preface = { 0 };
    if (backend->send_proxy != SEND_PROXY_NO)
        preface = backend->send_proxy == SEND_PROXY_V1 ? PROXY_HEADER_V1_LOCAL : PROXY_HEADER_V2_LOCAL;
    probe->judged = false;
    probe->received = 0;
    if (transport_start(&probe->transport, probe->pool, probe->server, preface)) {
        timer_set(&probe->loop->agenda, &probe->timer, backend->check_timeout);
        event_assign(&probe->event, probe->loop->base, probe->transport.fd, 0, on_ready, probe);
        probe_wait(probe, EV_WRITE);
    } else if (transport_lacks_resources(errno)) {
        probe_rest(probe); /* our own want says nothing about the server */
    } else {
        probe_fail(probe, strerror(errno));
    }
}

static void on_timer(struct timer *timer) {
    struct probe *probe = CONTAINER_OF(timer, struct probe, timer);
    if (probe->transport.fd >= 0)
        probe_fail(probe, "no answer within check_timeout; check its load and the network");
    else
        probe_begin(probe);
}

bool probe_follow(struct loop *loop, const struct pool *pool, struct server *server) {
    if (pool->backend->check == CHECK_NONE) {
        probe_stop(server);
        server->down = false;
        return true;
    }
    struct probe *probe = server->probe;
    if (!probe) {
        probe = server->probe = calloc(1, sizeof *probe);
        if (!probe)
            return false;
        *probe = (struct probe){ .loop = loop, .server = server, .timer.fire = on_timer, .transport.fd = -1 };
        timer_set(&loop->agenda, &probe->timer, 0);
    } else if (probe->transport.fd < 0 &&
               pool->backend->check_interval < probe->pool->backend->check_interval) {
        timer_set(&loop->agenda, &probe->timer, 0);
    }
    probe->pool = pool;
    return true;
}

void probe_stop(struct server *server) {
    if (!server->probe)
        return;
    probe_hang_up(server->probe);
    timer_cancel(&server->probe->timer);
    free(server->probe);
    server->probe = NULL;
}
