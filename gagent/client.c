/* A client's socket: the I/O around a flow. */
#include "gagent/core/client.h"

#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/base/metrics.h"
#include "common/config/routing.h"
#include "common/net/socket.h"
#include "gagent/admission.h"
#include "gagent/gagent.h"

enum { READS_WHILE_NEW = 2 }; /* behind the handshake: a request, and then either another or the close */

struct client {
    struct flow flow;
    struct gagent_worker *owner;
    struct address_count *address;
    struct event readable;
    struct event *writable; /* only while there is output, which an idle connection has not */
    struct deferred stop_reading;
    int fd;
    uint8_t reads_until_established;
    bool reading;
};

DEFINE_COUNTER(denied, "cssl_connections_denied_total", "",
               "Connections closed by a listener's allow or deny.")

static struct client *client_of(const struct flow *flow) {
    return CONTAINER_OF(flow, struct client, flow);
}

int client_descriptor(const struct flow *flow) {
    return client_of(flow)->fd;
}

/* While this is on, the kernel resets the client if the process dies. A FIN would look like the clean end of
 * a close-delimited response to a client that does not insist on close_notify. */
static void set_reset_on_close(int fd, bool on) {
    (void)setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = on }, sizeof(struct linger));
}

/* Release 0.1.0 would never turn it off. */
int client_socket_for_successor(const struct flow *flow) {
    if (client_of(flow)->owner->worker->agent->successor_is_0_1_0)
        set_reset_on_close(client_descriptor(flow), false);
    return client_descriptor(flow);
}

static void keep_socket(struct idmap_node *node, void *context UNUSED) {
    set_reset_on_close(client_descriptor(CONTAINER_OF(node, struct flow, by_number)), true);
}

void client_sockets_keep(struct worker *worker, void *context UNUSED) {
    idmap_each(&((struct gagent_worker *)worker->state)->dispatcher->flows, keep_socket, NULL);
}

static void on_readable(evutil_socket_t fd, short what UNUSED, void *argument) {
    struct flow *flow = argument;
    struct input_room room = flow_input_room(flow);
    if (room.len == 0) {
        flow_advance(flow);
        return;
    }
    ssize_t got = recv(fd, room.at, room.len, 0);
    if (client_of(flow)->reads_until_established > 0 && flow_at_dagent(flow))
        client_of(flow)->reads_until_established--;
    if (got > 0)
        flow_on_input(flow, &room, (size_t)got);
    else if (got == 0 || !socket_should_retry(errno))
        flow_on_input_end(flow, got == 0);
    else
        flow_advance(flow);
}

static void on_writable(evutil_socket_t fd UNUSED, short what UNUSED, void *flow) {
    flow_on_writable(flow);
}

ssize_t client_write(struct flow *flow, struct bytes output, bool more) {
    ssize_t sent = send(client_descriptor(flow), output.at, output.len, MSG_NOSIGNAL | (more ? MSG_MORE : 0));
    return sent < 0 && socket_should_retry(errno) ? 0 : sent;
}

static void stop_reading(struct deferred *deferred) {
    struct client *client = CONTAINER_OF(deferred, struct client, stop_reading);
    event_del(&client->readable);
    client->reading = false;
}

/* A pause takes effect at the end of the turn, since the link's write has often ended it by then. */
static bool watch_input(struct client *client, bool wanted) {
    if (wanted) {
        deferred_cancel(&client->stop_reading);
        client->reading = client->reading || event_add(&client->readable, NULL) == 0;
        return client->reading;
    }
    if (client->reading)
        deferred_schedule(&client->owner->worker->loop->scheduler, &client->stop_reading);
    return true;
}

bool client_watch(struct flow *flow, bool readable, bool writable) {
    struct client *client = client_of(flow);
    if (!deferred_reads_place(&client->owner->deferred_reads, &client->readable,
                              client->reads_until_established > 0) ||
        !watch_input(client, readable))
        return false;
    if (writable && !client->writable) {
        client->writable = event_new(client->owner->worker->loop->base, client->fd, EV_WRITE | EV_PERSIST,
                                     on_writable, flow);
        return client->writable && event_add(client->writable, NULL) == 0;
    }
    if (!writable && client->writable) {
        event_free(client->writable);
        client->writable = NULL;
    }
    return true;
}

void client_send_fin(struct flow *flow) {
    shutdown(client_descriptor(flow), SHUT_WR);
}

size_t client_unacknowledged(struct flow *flow) {
    return socket_unsent(client_descriptor(flow));
}

static bool is_denied(const struct client *client) {
    const struct flow *flow = &client->flow;
    const struct config_listener *listener =
        routing_listener(client->owner->worker->config, bytes_of_text(flow->listener->name));
    if (!listener || listener_admits_peer(listener, &flow->client))
        return false;
    metric_add(&denied, 1);
    log_debug("listener %s does not admit %s", listener->name, ip_format(&flow->client).text);
    return true;
}

size_t client_unsent(struct flow *flow) {
    int unsent = 0;
    return ioctl(client_descriptor(flow), SIOCOUTQNSD, &unsent) == 0 ? (size_t)unsent
                                                                     : client_unacknowledged(flow);
}

/* One that was admitted before is left to the DAgent, which judges each request. */
bool client_admit(struct flow *flow, bool admitted_before) {
    struct client *client = client_of(flow);
    if (!admitted_before && is_denied(client))
        return false;
    client->address = admission_enter_address(client->owner->admission, &flow->client, admitted_before);
    return client->address != NULL;
}

void client_close(struct flow *flow, bool reset) {
    struct client *client = client_of(flow);
    event_del(&client->readable);
    deferred_cancel(&client->stop_reading);
    if (client->writable)
        event_free(client->writable);
    if (!reset)
        set_reset_on_close(client->fd, false);
    close(client->fd);
    admission_leave_address(client->owner->admission, client->address);
    admission_leave(client->owner->admission);
    free(client);
}

static struct flow *client_new(struct gagent_worker *self, struct listener_settings *listener, int fd,
                               uint64_t number, bool inherited) {
    struct client *client = calloc(1, sizeof *client);
    if (!client || !admission_enter(self->admission, inherited)) {
        free(client);
        if (inherited) /* if the upgrade fails, the predecessor goes on serving it */
            close(fd);
        else
            socket_reset(fd);
        return NULL;
    }
    set_reset_on_close(fd, true);
    client->owner = self;
    client->fd = fd;
    client->reads_until_established = inherited ? 0 : READS_WHILE_NEW;
    client->stop_reading.run = stop_reading;
    event_assign(&client->readable, self->worker->loop->base, fd, EV_READ | EV_PERSIST, on_readable,
                 &client->flow);
    return flow_init(&client->flow, self->dispatcher, listener, number) ? &client->flow : NULL;
}

struct flow *client_inherit(struct gagent_worker *self, struct listener_settings *listener, int fd,
                            uint64_t number) {
    return client_new(self, listener, fd, number, true);
}

struct flow *client_accept(struct gagent_worker *self, struct listener_settings *listener, int fd) {
    return client_new(self, listener, fd, self->dispatcher->next_number++, false);
}
