/* A worker's side of the listening sockets. */
#include <stdlib.h>

#include "common/base/metrics.h"
#include "common/net/socket.h"
#include "gagent/admission.h"
#include "gagent/gagent.h"
#include "gagent/plain_client.h"

enum { ACCEPTS_PER_TURN = 16, ACCEPT_PAUSE_MS = 100 };

struct acceptor {
    struct list node;
    struct gagent_worker *owner;
    const struct config *config;
    const struct config_listener *listener;
    struct listener_settings *settings;
    struct ip_port local; /* version 0 if each connection has to be asked */
    bool plain;
    struct event event;
    struct timer pause;
};

DEFINE_COUNTER(accepted, "cssl_connections_accepted_total", "", "Client connections accepted.")
DEFINE_LIMIT_COUNTER(out_of_descriptors, "descriptors")

static void begin_flow(struct acceptor *acceptor, int fd, const struct address *from) {
    metric_add(&accepted, 1);
    struct flow *flow = client_accept(acceptor->owner, acceptor->settings, fd);
    if (!flow)
        return;
    socket_keepalive(fd, acceptor->listener->tcp_keepalive);
    flow->client = ip_port_of(from);
    flow->local = acceptor->local;
    struct address local;
    if (flow->local.version == 0 && socket_local_address(fd, &local))
        flow->local = ip_port_of(&local);
    flow_begin(flow, config_networks_contain(&acceptor->listener->accept_proxy, &flow->client));
}

static void begin_plain(struct acceptor *acceptor, int fd, const struct address *from) {
    struct ip_port peer = ip_port_of(from);
    plain_client_accept(acceptor->owner, acceptor->config, acceptor->listener, fd, &peer);
}

static void begin(struct acceptor *acceptor, int fd, const struct address *from) {
    if (admission_may_use(acceptor->owner->admission, fd)) {
        (acceptor->plain ? begin_plain : begin_flow)(acceptor, fd, from);
        return;
    }
    metric_add(&out_of_descriptors, 1);
    log_warning("refused a connection: descriptors are running out; raise the limit on open files");
    socket_reset(fd);
}

static void on_connection(evutil_socket_t listener, short what UNUSED, void *argument) {
    struct acceptor *acceptor = argument;
    for (unsigned i = 0; i < ACCEPTS_PER_TURN; i++) {
        struct address from;
        int fd = socket_accept(listener, &from);
        if (fd >= 0) {
            begin(acceptor, fd, &from);
            continue;
        }
        if (socket_should_retry(errno) || errno == ECONNABORTED)
            return;
        metric_add(&out_of_descriptors, socket_out_of_resources(errno));
        log_warning("listener %s cannot accept: %s; check the limits on open files and memory",
                    acceptor->settings->name, strerror(errno));
        event_del(&acceptor->event);
        timer_set(&acceptor->owner->worker->loop->scheduler, &acceptor->pause, ACCEPT_PAUSE_MS);
        return;
    }
    acceptor->owner->deferred_reads.more_to_accept = true;
}

static void start_accepting(struct timer *timer) {
    struct acceptor *acceptor = CONTAINER_OF(timer, struct acceptor, pause);
    if (!deferred_reads_place(&acceptor->owner->deferred_reads, &acceptor->event, !acceptor->plain) ||
        event_add(&acceptor->event, NULL) != 0)
        timer_set(&acceptor->owner->worker->loop->scheduler, timer, ACCEPT_PAUSE_MS);
}

static uint64_t backends_of(const struct config *config, const struct config_listener *listener) {
    uint64_t bits = listener->backend ? backend_bit(listener->backend->name) : 0;
    for (const struct config_route *route = config->routes; route < config->routes + config->route_count;
         route++) {
        if (route->backend && route_covers_listener(route, listener))
            bits |= backend_bit(route->backend->name);
    }
    return bits;
}

void acceptors_follow_listener(struct listener_settings *settings, const struct config *config,
                               const struct config_listener *listener) {
    settings->handshake_timeout = listener->handshake_timeout;
    settings->idle_timeout = listener->idle_timeout;
    settings->stream_timeout = listener->stream_timeout;
    settings->backends = backends_of(config, listener);
}

static bool acceptor_new(struct gagent_worker *self, const struct listeners *listeners,
                         const struct listener_address *bound) {
    const struct config_listener *listener = bound->listener;
    struct acceptor *acceptor = calloc(1, sizeof *acceptor);
    if (!acceptor ||
        !(acceptor->settings = dispatcher_listener(self->dispatcher, bytes_of_text(listener->name)))) {
        free(acceptor);
        return false;
    }
    acceptors_follow_listener(acceptor->settings, listeners->config, listener);
    acceptor->owner = self;
    acceptor->config = config_ref(listeners->config);
    acceptor->listener = listener;
    acceptor->plain = bound->plain;
    if (!address_is_wildcard(&bound->address))
        acceptor->local = ip_port_of(&bound->address);
    list_append(&self->acceptors, &acceptor->node);
    event_assign(&acceptor->event, self->worker->loop->base, bound->fds[self->worker->index],
                 EV_READ | EV_PERSIST, on_connection, acceptor);
    acceptor->pause.fire = start_accepting;
    start_accepting(&acceptor->pause);
    return true;
}

void acceptors_defer(struct deferred_reads *reads) {
    LIST_EACH (node, &CONTAINER_OF(reads, struct gagent_worker, deferred_reads)->acceptors) {
        struct acceptor *acceptor = CONTAINER_OF(node, struct acceptor, node);
        if (!deferred_reads_place(reads, &acceptor->event, !acceptor->plain))
            timer_set(&reads->loop->scheduler, &acceptor->pause, ACCEPT_PAUSE_MS);
    }
}

void acceptors_set(struct gagent_worker *self, const struct listeners *listeners) {
    for (struct list *node; (node = list_pop(&self->acceptors));) {
        struct acceptor *acceptor = CONTAINER_OF(node, struct acceptor, node);
        if (listeners) /* a reload may be about to close the socket, which would reset those in its queue */
            on_connection(event_get_fd(&acceptor->event), EV_READ, acceptor);
        event_del(&acceptor->event);
        timer_cancel(&acceptor->pause);
        listener_settings_unref(acceptor->settings);
        config_unref(acceptor->config);
        free(acceptor);
    }
    for (size_t i = 0; listeners && i < listeners->count; i++)
        if (!acceptor_new(self, listeners, &listeners->addresses[i]))
            log_error("out of memory for listener %s; reload to try again",
                      listeners->addresses[i].listener->name);
}
