/* Decides when each request starts, and counts how it ends. */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "bench/load/load.h"
#include "common/base/clock.h"

enum { PREPARE_AT_ONCE = 32, STALL_MS = 30000 };

static int epoll_fd, timer_fd;
static struct connection *connections;
static struct list idle, busy; /* exchanges, the oldest first */
static unsigned busy_count;

static struct slice {
    uint64_t start_us, window_us, end_us; /* requests start from the first until the last of these */
    uint64_t started, most;
    unsigned rate, concurrency;
    uint64_t held_up_us; /* when a request was last due with no room for it */
    struct tally tally;
} slice;

static void watch(int fd, void *owner) {
    struct epoll_event event = { .events = EPOLLIN | EPOLLOUT | EPOLLET, .data.ptr = owner };
    if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event) != 0)
        die("epoll_ctl: %s", strerror(errno));
}

void schedule_watch(struct connection *connection) {
    watch(connection->fd, connection);
}

static void exchange_release(struct exchange *exchange) {
    list_append(&idle, &exchange->node);
    busy_count--;
}

void exchange_take_body(struct exchange *exchange, struct bytes piece) {
    if (!bytes_equal(piece, bytes_first(bytes_after(workload.expected, exchange->received), piece.len)))
        die("a response's body is wrong after byte %zu", exchange->received);
    exchange->received += piece.len;
}

void exchange_complete(struct exchange *exchange) {
    if (exchange->received != workload.expected.len)
        die("a response's body has %zu bytes, not %zu", exchange->received, workload.expected.len);
    uint64_t now = clock_monotonic_us();
    struct tally *tally = &slice.tally;
    tally->completed++;
    tally->in_window += now >= slice.window_us && now < slice.end_us;
    if (slice.rate && exchange->began_us >= slice.window_us)
        tally->latencies_us[tally->latency_count++] = (uint32_t)(now - exchange->began_us);
    exchange_release(exchange);
}

static void connection_failed(struct connection *connection) {
    if (!workload.patience_ms)
        die("a connection failed %s its handshake (errno: %s)", connection->established ? "after" : "during",
            strerror(errno));
    slice.tally.failed++;
    connection_close(connection);
    exchange_release(connection->exchanges);
}

static uint64_t next_due_us(void) {
    return slice.start_us + slice.started * 1000000 / slice.rate;
}

static bool more_to_start(uint64_t now) {
    return slice.started < slice.most && (slice.rate || now < slice.end_us);
}

static void start_what_is_due(void) {
    for (uint64_t now; now = clock_monotonic_us(), more_to_start(now); slice.started++) {
        if (slice.rate && next_due_us() > now)
            return;
        if (busy_count == slice.concurrency || list_empty(&idle)) {
            slice.held_up_us = now;
            return;
        }
        struct exchange *exchange = CONTAINER_OF(idle.next, struct exchange, node);
        list_append(&busy, &exchange->node);
        busy_count++;
        /* A wait for a free connection is the server's doing and counts; our own late wake-up does not. */
        exchange->began_us = slice.rate && next_due_us() <= slice.held_up_us ? next_due_us() : now;
        exchange->received = 0;
        if (!connection_begin(exchange))
            connection_failed(exchange->connection);
    }
}

/* Returns when the next client will give up. */
static uint64_t give_up_on_the_late(void) {
    while (workload.patience_ms && !list_empty(&busy)) {
        struct exchange *oldest = CONTAINER_OF(busy.next, struct exchange, node);
        uint64_t deadline = oldest->began_us + (uint64_t)workload.patience_ms * 1000;
        if (deadline > clock_monotonic_us())
            return deadline;
        connection_failed(oldest->connection);
    }
    return UINT64_MAX;
}

static void wake_at(uint64_t time_us) {
    struct itimerspec when = { .it_value = { (time_t)(time_us / 1000000),
                                             (long)(time_us % 1000000) * 1000 } };
    if (time_us != UINT64_MAX && timerfd_settime(timer_fd, TFD_TIMER_ABSTIME, &when, NULL) != 0)
        die("timerfd_settime: %s", strerror(errno));
}

static void handle_events(void) {
    struct epoll_event events[64];
    int count = epoll_wait(epoll_fd, events, ARRAY_LEN(events), STALL_MS);
    if (count == 0)
        die("%u requests got no answer for %d s", busy_count, STALL_MS / 1000);
    for (int i = 0; i < count; i++) {
        struct connection *connection = events[i].data.ptr;
        if (connection && connection->tls && !connection_on_ready(connection))
            connection_failed(connection);
        start_what_is_due();
    }
}

static void run_slice(void) {
    for (;;) {
        start_what_is_due();
        uint64_t wake_us = give_up_on_the_late();
        bool more = more_to_start(clock_monotonic_us());
        if (!more && busy_count == 0)
            return;
        if (more && slice.rate && busy_count < slice.concurrency && !list_empty(&idle))
            wake_us = MIN(wake_us, next_due_us());
        wake_at(wake_us);
        if (busy_count > 0 || slice.rate)
            handle_events();
    }
}

struct tally schedule_run(uint64_t lead_in_us, uint64_t window_us) {
    uint64_t now = clock_monotonic_us();
    slice = (struct slice){
        .start_us = now,
        .window_us = now + lead_in_us,
        .end_us = now + lead_in_us + window_us,
        .most = workload.rate ? (lead_in_us + window_us) * workload.rate / 1000000 : UINT64_MAX,
        .rate = workload.rate,
        .concurrency = workload.concurrency,
    };
    if (slice.rate)
        slice.tally.latencies_us = allocate(slice.most, sizeof(uint32_t));
    run_slice();
    return slice.tally;
}

void schedule_prepare(void) {
    epoll_fd = epoll_create1(0);
    timer_fd = timerfd_create(CLOCK_MONOTONIC, 0);
    watch(timer_fd, NULL);
    list_init(&idle);
    list_init(&busy);
    connections = allocate(workload.connections, sizeof *connections);
    for (unsigned i = 0; i < workload.connections; i++) {
        connections[i].exchanges = allocate(workload.streams, sizeof(struct exchange));
        for (unsigned stream = 0; stream < workload.streams; stream++) {
            connections[i].exchanges[stream].connection = &connections[i];
            list_append(&idle, &connections[i].exchanges[stream].node);
        }
    }
    if (workload.handshakes == HANDSHAKES_FULL)
        return;
    slice = (struct slice){
        .end_us = UINT64_MAX,
        .most = (uint64_t)workload.connections * workload.streams,
        .concurrency = PREPARE_AT_ONCE,
    };
    run_slice();
}
