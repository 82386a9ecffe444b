/* One client connection: its socket and its TLS, under either protocol. */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "bench/load/load.h"

enum { SOURCE_ADDRESSES = 64 }; /* one address has too few ports, and the search for a free one grows slow */

static int open_socket(void) {
    static uint32_t opened;
    uint32_t source = INADDR_LOOPBACK + 1 + opened++ % SOURCE_ADDRESSES;
    struct sockaddr_in from = { .sin_family = AF_INET, .sin_addr = { htonl(source) } };
    struct sockaddr_in to = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
    to.sin_port = htons(workload.port);
    int on = 1, fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
        setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof on) != 0 ||
        bind(fd, (struct sockaddr *)&from, sizeof from) != 0 ||
        (connect(fd, (struct sockaddr *)&to, sizeof to) != 0 && errno != EINPROGRESS))
        die("cannot open a connection: %s", strerror(errno));
    return fd;
}

void connection_check_kind(const struct connection *connection, bool resumed) {
    if (resumed != (connection->session != NULL))
        die("a handshake that should have been %s was not", resumed ? "full" : "resumed");
}

static bool connection_send(struct connection *connection) {
    if (!connection->established) {
        enum io result = workload.client->handshake(connection);
        if (result != IO_DONE)
            return result == IO_WAIT;
        connection->established = true;
    }
    return workload.protocol->send(connection);
}

bool connection_begin(struct exchange *exchange) {
    struct connection *connection = exchange->connection;
    if (!connection->tls) {
        connection->fd = open_socket();
        workload.client->open(connection);
        connection->tickets = 0;
        workload.protocol->open(connection);
        schedule_watch(connection);
    }
    workload.protocol->request(exchange);
    return connection_send(connection);
}

static void connection_finish(struct connection *connection) {
    if (connection->tickets != 1) /* each costs the server some 30 µs */
        die("the server sent %u tickets; all must send one", connection->tickets);
    workload.client->shutdown(connection);
    connection_close(connection);
}

bool connection_on_ready(struct connection *connection) {
    if (!connection_send(connection))
        return false;
    while (connection->established) {
        struct bytes data;
        enum io result = workload.client->read(connection, &data);
        if (result != IO_DONE)
            return result == IO_WAIT && connection_send(connection);
        if (data.len > 0 && workload.protocol->receive(connection, data)) {
            if (workload.handshakes != HANDSHAKES_ONCE)
                connection_finish(connection);
            break;
        }
    }
    return true;
}

void connection_close(struct connection *connection) {
    workload.protocol->close(connection);
    workload.client->close(connection);
    close(connection->fd);
    connection->tls = NULL;
    connection->established = false;
}
