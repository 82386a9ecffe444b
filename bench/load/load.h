/* The benchmark's load generator: one thread and epoll. A wrong answer ends the program. */
#pragma once

#include <stdio.h>

#include "common/base/bytes.h"
#include "common/base/list.h"

enum handshakes { HANDSHAKES_ONCE, HANDSHAKES_FULL, HANDSHAKES_RESUMED };

struct workload {
    uint16_t port; /* on 127.0.0.1 */
    const char *path;
    struct bytes expected, upload; /* the response's body, and the request's if it has one */
    enum handshakes handshakes;    /* all but ONCE open a connection for each request */
    const struct protocol *protocol;
    const struct tls_client *client;
    const char *group; /* of the key exchange, by OpenSSL's name */
    unsigned connections, streams;
    unsigned concurrency; /* requests under way at most; they take the connections in turn */
    unsigned rate;        /* requests a second on a fixed schedule; 0: each follows the last */
    unsigned patience_ms; /* if not 0, clients give up after so long, and failures are counted, not fatal */
};

extern struct workload workload;

struct exchange { /* room for one request at a time */
    struct list node;
    struct connection *connection;
    uint64_t began_us;
    size_t received; /* of the body */
};

struct connection {
    void *tls; /* the TLS client's; NULL while closed */
    int fd;
    bool established;
    unsigned tickets;
    void *session; /* the TLS client's, to resume */
    struct exchange *exchanges;
    void *state; /* the protocol's */
};

struct protocol {
    struct bytes alpn;
    void (*open)(struct connection *connection);
    void (*close)(struct connection *connection);
    void (*request)(struct exchange *exchange);
    bool (*send)(struct connection *connection); /* what the socket takes; false if it has failed */
    /* True if nothing more is expected. */
    bool (*receive)(struct connection *connection, struct bytes data);
};

extern const struct protocol http1, http2;

enum io { IO_DONE, IO_WAIT, IO_FAILED };

struct tls_client {
    void (*open)(struct connection *connection);
    enum io (*handshake)(struct connection *connection);
    enum io (*write)(struct connection *connection, struct bytes data); /* all or nothing */
    enum io (*flush)(struct connection *connection);
    enum io (*read)(struct connection *connection, struct bytes *data);
    void (*shutdown)(struct connection *connection);
    void (*close)(struct connection *connection);
};

extern const struct tls_client libssl_client, light_client;

/* main.c */
_Noreturn void die(const char *format, ...) PRINTF_LIKE(1, 2);
void *allocate(size_t count, size_t size); /* zeroed */

/* schedule.c */
struct tally {
    uint64_t completed, failed;
    uint64_t in_window; /* completed between the lead-in and the end, and not while winding down */
    uint32_t *latencies_us;
    size_t latency_count; /* on a schedule only */
};

void schedule_prepare(void); /* opens the connections, or gets the tickets, that the workload starts from */
struct tally schedule_run(uint64_t lead_in_us, uint64_t window_us);
void schedule_watch(struct connection *connection);
void exchange_take_body(struct exchange *exchange, struct bytes piece);
void exchange_complete(struct exchange *exchange);

/* connection.c; the first two return false if the connection has failed */
bool connection_begin(struct exchange *exchange);
bool connection_on_ready(struct connection *connection);
void connection_close(struct connection *connection);
/* Ends the program unless the handshake was resumed exactly when a session was offered. */
void connection_check_kind(const struct connection *connection, bool resumed);
