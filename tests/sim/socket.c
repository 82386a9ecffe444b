/* The GAgent's side of a client's TCP connection. The two memory BIOs of its SSL are the kernel's buffers. */
#include "gagent/core/client.h"
#include "tests/sim/sim.h"

struct socket {
    struct flow flow;
    struct client *client; /* NULL once the socket has passed to a successor, or its process is dead */
};

static struct client *client_of(struct flow *flow) {
    return CONTAINER_OF(flow, struct socket, flow)->client;
}

static size_t unread(const struct client *client) {
    return BIO_ctrl_pending(SSL_get_wbio(client->ssl));
}

static size_t room(const struct client *client) {
    return client->capacity - BIO_ctrl_pending(SSL_get_rbio(client->ssl));
}

ssize_t client_write(struct flow *flow, struct bytes output, bool more UNUSED) {
    struct client *client = client_of(flow);
    if (!client)
        return (ssize_t)output.len;
    if (client->server_fin)
        violation("client %u is written to behind a FIN", client->index);
    if (client->closed)
        return -1;
    size_t len = random_piece(MIN(output.len, room(client)));
    ssize_t written = len > 0 ? BIO_write(SSL_get_rbio(client->ssl), output.at, (int)len) : 0;
    kill_point(client->gagent, client);
    return written;
}

bool client_watch(struct flow *flow, bool readable, bool writable) {
    struct client *client = client_of(flow);
    if (client) {
        client->readable = readable;
        client->writable = writable;
    }
    return true;
}

void client_send_fin(struct flow *flow) {
    struct client *client = client_of(flow);
    if (client) {
        client->server_fin = true;
        kill_point(client->gagent, client);
    }
}

int client_descriptor(const struct flow *flow) {
    const struct client *client = CONTAINER_OF(flow, struct socket, flow)->client;
    return client ? (int)client->index : -1;
}

size_t client_unacknowledged(struct flow *flow UNUSED) {
    return 0;
}

size_t client_unsent(struct flow *flow UNUSED) {
    return 0;
}

bool client_admit(struct flow *flow UNUSED, bool admitted_before UNUSED) {
    return true;
}

void client_close(struct flow *flow, bool reset) {
    struct client *client = client_of(flow);
    free(CONTAINER_OF(flow, struct socket, flow));
    if (!client)
        return;
    survival_on_close(client);
    client->server_reset = reset || unread(client) > 0; /* as a kernel does, RFC 2525, 2.17 */
    client->server_fin = client->server_fin || !client->server_reset;
    trace("client %u is %s", client->index, client->server_reset ? "reset" : "closed");
    client->flow = NULL;
}

void socket_detach(struct client *client) {
    CONTAINER_OF(client->flow, struct socket, flow)->client = NULL;
    client->flow = NULL;
    client->readable = client->writable = false;
}

void socket_inherit(struct client *client, struct listener_settings *listener, uint64_t number) {
    struct socket *socket = calloc(1, sizeof *socket);
    if (!socket || !flow_init(&socket->flow, client->gagent->dispatcher, listener, number))
        violation("client %u cannot pass to a successor", client->index);
    socket->client = client;
    client->flow = &socket->flow;
}

static void accept_client(void *argument) {
    struct client *client = argument;
    struct node *gagent = client->gagent;
    struct socket *socket = calloc(1, sizeof *socket);
    client->connected = true;
    client->server_reset = !socket;
    monitor_mark_may_fail();
    if (!socket)
        return;
    socket->client = client;
    client->flow = &socket->flow;
    client->flow->client = (struct ip_port){ 4, { 10, 0, 0, client->host }, (uint16_t)client->index };
    uint64_t number = client->number = gagent->dispatcher->next_number++;
    bool raw = client->requests[0].type == RAW;
    trace("client %u is %016" PRIx64 ": %s, ending %u%s", client->index, number,
          raw                                 ? "tcp"
          : client->protocol == &http1_client ? "HTTP/1.1"
                                              : "HTTP/2",
          client->ending, client->pipelines ? ", pipelines" : "");
    if (flow_init(client->flow, gagent->dispatcher, gagent->listeners[raw], number))
        flow_begin(client->flow, false);
}

static void on_readable(void *argument) {
    struct client *client = argument;
    struct flow *flow = client->flow;
    struct input_room input = flow_input_room(flow);
    size_t len = random_piece(MIN(input.len, unread(client)));
    if (input.len == 0) {
        flow_advance(flow);
    } else if (len == 0 || (client->aborted && one_in(2))) {
        flow_on_input_end(flow, !client->aborted && (!client->closed || one_in(2)));
    } else {
        len = (size_t)BIO_read(SSL_get_wbio(client->ssl), input.at, (int)len);
        kill_point(client->gagent, client);
        flow_on_input(flow, &input, len);
    }
}

static void on_writable(void *client) {
    flow_on_writable(((struct client *)client)->flow);
}

void socket_offer(struct client *client) {
    if (!client->connected && world.now_ms >= MAX(client->writes_at_ms, client->gagent->accepts_ms))
        offer(client->gagent, accept_client, client);
    if (!client->flow)
        return;
    if (client->readable && (client->closed || client->sent_close || unread(client) > 0))
        offer(client->gagent, on_readable, client);
    if (client->writable && (client->closed || room(client) > 0))
        offer(client->gagent, on_writable, client);
}
