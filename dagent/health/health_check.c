#include "dagent/health/health_check.h"

#include <stdlib.h>

#include "common/base/metrics.h"
#include "common/net/proxy_header.h"
#include "common/net/socket.h"
#include "dagent/backend/server_set.h"
#include "dagent/backend/transport.h"
#include "dagent/health/check_protocol.h"

#define ANSWER_MAX (256 * KIB)

enum { STARTS_PER_TICK = 100 }; /* so that a large pool does not take all descriptors at once */

struct health_checks {
    struct loop *loop;
    struct server_set *set; /* to which the checks point */
    struct idmap by_server;
};

struct health_check {
    struct idmap_node by_server;
    uint64_t generation; /* of the last server set that asked for it */
    struct loop *loop;
    const struct pool *pool;
    struct server *server;
    struct timer timer; /* until the next check, or the end of this one */
    bool has_verdict;   /* from any check so far */
    uint32_t streak;    /* checks in a row that disagree with the server's state */

    struct transport transport;
    struct event event;
    struct check_protocol *protocol; /* once established */
    bool judged;
    size_t received;
};

DEFINE_COUNTER(checks_passed, "cssl_backend_checks_total", "outcome=\"passed\"", "Active health checks.")
DEFINE_COUNTER(checks_failed, "cssl_backend_checks_total", "outcome=\"failed\"", "Active health checks.")

/* `fault` is NULL if the check has passed. A server counts as up until its first check says otherwise. */
static void check_judge(struct health_check *check, const char *fault) {
    if (check->judged)
        return;
    const struct config_backend *backend = check->pool->backend;
    struct server *server = check->server;
    uint32_t needed = !check->has_verdict ? 1 : fault ? backend->check_fall : backend->check_rise;
    check->judged = check->has_verdict = true;
    metric_add(fault ? &checks_failed : &checks_passed, 1);
    if (fault)
        server_note_error(server, fault);
    check->streak = server->down == (fault != NULL) ? 0 : check->streak + 1;
    if (check->streak == 0 || check->streak < needed)
        return;
    check->streak = 0;
    server_set_down(server, fault != NULL);
    if (fault) {
        log_warning("backend %s: server %s is down: %s", backend->name, server->name, fault);
    } else {
        server_succeeded(server, backend);
        log_info("backend %s: server %s is up", backend->name, server->name);
    }
}

static void check_disconnect(struct health_check *check) {
    if (check->transport.fd >= 0)
        event_del(&check->event);
    if (check->protocol)
        transport_shut(&check->transport);
    transport_close(&check->transport, true);
    check_protocol_free(check->protocol);
    check->protocol = NULL;
}

static void check_await_next(struct health_check *check) {
    check_disconnect(check);
    timer_set(&check->loop->scheduler, &check->timer, check->pool->backend->check_interval);
}

static void check_fail(struct health_check *check, const char *fault) {
    check_judge(check, fault);
    check_await_next(check);
}

static void on_ready(evutil_socket_t fd, short what, void *argument);

static void check_await_socket(struct health_check *check, short what) {
    event_del(&check->event);
    event_assign(&check->event, check->loop->base, check->transport.fd, what, on_ready, check);
    if (event_add(&check->event, NULL) != 0)
        check_await_next(check);
}

static void check_take_input(struct health_check *check, struct bytes received) {
    struct buffer reply = { 0 };
    struct error error;
    enum check_verdict verdict = check_protocol_advance(
        check->protocol, received, received.len == 0 && check->transport.ended, &reply, &error);
    struct bytes part = buffer_bytes(&reply);
    transport_write(&check->transport, &part, part.len > 0);
    buffer_free(&reply);
    if (verdict != VERDICT_PENDING)
        check_judge(check, verdict == VERDICT_PASSED ? NULL : error.text);
    if (verdict != VERDICT_PENDING && check_protocol_closes_first(check->protocol))
        transport_shut(&check->transport);
}

/* It reads on after the verdict, because a reset every few seconds would fill the server's log. */
static void check_read_answer(struct health_check *check) {
    struct transport *transport = &check->transport;
    transport_flush(transport);
    size_t len;
    do {
        uint8_t room[16 * KIB];
        len = transport_read(transport, room, sizeof room);
        check->received += len;
        if (!check->judged)
            check_take_input(check, bytes_of(room, len));
    } while (len > 0 && check->received < ANSWER_MAX);
    if (transport->ended)
        check_await_next(check);
    else if (check->received >= ANSWER_MAX)
        check_fail(check, "it sent 256 KiB without an answer; check `protocol` and `tls`");
    else
        check_await_socket(check, buffer_len(&transport->out) > 0 ? EV_READ | EV_WRITE : EV_READ);
}

static void on_ready(evutil_socket_t fd UNUSED, short what UNUSED, void *argument) {
    struct health_check *check = argument;
    if (check->protocol) {
        check_read_answer(check);
        return;
    }
    struct error error;
    enum transport_progress progress = transport_establish(&check->transport, &error);
    if (progress == TRANSPORT_FAILED)
        check_fail(check, error.text);
    else if (progress != TRANSPORT_READY)
        check_await_socket(check, progress == TRANSPORT_WANTS_READ ? EV_READ : EV_WRITE);
    else if ((check->protocol = check_protocol_new(check->pool->backend, check->server)))
        check_read_answer(check);
    else
        check_await_next(check);
}

static void check_begin(struct health_check *check) {
    const struct config_backend *backend = check->pool->backend;
    struct bytes preface = { 0 };
    if (backend->send_proxy != SEND_PROXY_NO)
        preface = backend->send_proxy == SEND_PROXY_V1 ? PROXY_HEADER_V1_LOCAL : PROXY_HEADER_V2_LOCAL;
    check->judged = false;
    check->received = 0;
    if (transport_start(&check->transport, check->pool, check->server, preface)) {
        timer_set(&check->loop->scheduler, &check->timer, backend->check_timeout);
        event_assign(&check->event, check->loop->base, check->transport.fd, 0, on_ready, check);
        check_await_socket(check, EV_WRITE);
    } else if (socket_out_of_resources(errno)) {
        check_await_next(check); /* our own shortage says nothing about the server */
    } else {
        check_fail(check, strerror(errno));
    }
}

static void on_timer(struct timer *timer) {
    struct health_check *check = CONTAINER_OF(timer, struct health_check, timer);
    if (check->transport.fd >= 0)
        check_fail(check, "no answer within check_timeout; check its load and the network");
    else
        check_begin(check);
}

static void check_free_if_unwanted(struct idmap_node *node, void *context) {
    struct health_checks *checks = context;
    struct health_check *check = CONTAINER_OF(node, struct health_check, by_server);
    if (checks->set && check->generation == checks->set->generation)
        return;
    check_disconnect(check);
    timer_cancel(&check->timer);
    idmap_remove(&checks->by_server, node);
    free(check);
}

/* Starts the server's check, or moves it to the new pool. False without memory. */
static bool follow_server(struct health_checks *checks, const struct pool *pool, struct server *server,
                          size_t *started) {
    struct idmap_node *known = idmap_find(&checks->by_server, server->id);
    struct health_check *check =
        known ? CONTAINER_OF(known, struct health_check, by_server) : malloc(sizeof *check);
    if (!check)
        return false;
    if (!known) {
        *check = (struct health_check){ .by_server.key = server->id,
                                        .loop = checks->loop,
                                        .server = server,
                                        .timer.fire = on_timer,
                                        .transport.fd = -1 };
        if (!idmap_insert(&checks->by_server, &check->by_server)) {
            free(check);
            return false;
        }
    }
    if (!known ||
        (check->transport.fd < 0 && pool->backend->check_interval < check->pool->backend->check_interval))
        timer_set(&checks->loop->scheduler, &check->timer,
                  (*started)++ / STARTS_PER_TICK * SCHEDULER_TICK_MS);
    check->pool = pool;
    check->generation = checks->set->generation;
    return true;
}

static bool on_server_set(void *context, struct server_set *set) {
    struct health_checks *checks = context;
    struct server_set *old = checks->set;
    checks->set = server_set_ref(set);
    bool complete = true;
    size_t started = 0;
    for (const struct pool *pool = set->pools; pool < set->pools + set->pool_count; pool++) {
        for (size_t i = 0; i < pool->count; i++) {
            if (pool->backend->check == CHECK_NONE)
                server_set_down(pool->members[i].server, false);
            else if (!follow_server(checks, pool, pool->members[i].server, &started))
                complete = false;
        }
    }
    idmap_each(&checks->by_server, check_free_if_unwanted, checks);
    server_set_unref(old);
    return complete;
}

struct health_checks *health_checks_new(struct loop *loop, struct backends *backends) {
    struct health_checks *checks = calloc(1, sizeof *checks);
    if (!checks)
        return NULL;
    checks->loop = loop;
    backends_observe(backends, on_server_set, checks);
    return checks;
}

void health_checks_free(struct health_checks *checks) {
    if (!checks)
        return;
    struct server_set *set = checks->set;
    checks->set = NULL;
    idmap_each(&checks->by_server, check_free_if_unwanted, checks);
    idmap_free(&checks->by_server);
    server_set_unref(set);
    free(checks);
}
