/* A connection to an HTTP/2 server, which the requests of all of a worker's clients share. */
#include <stdlib.h>

#include "dagent/http2/back.h"

enum {
    STREAM_WINDOW = 128 * 1024,
    CONNECTION_WINDOW = 32 * 1024 * 1024, /* always renewed at once: the streams' windows bound the memory */
    STREAMS_MAX = 100,
    HEAD_MAX = 128 * 1024, /* the largest max_header_size; each stream applies its own listener's */
    BACKLOG_MAX = 256 * 1024,
    WAITING_MS = 500, /* for a stream to end, before the requests beyond the server's limit go elsewhere */
};

/* Servers end a connection that resets many streams, and with it the requests of other clients. So we stop
 * using a connection well before that. */
static const struct token_rate reset_rate = { .per_second = 1, .burst = 64 };

static struct back_connection *connection_of(struct http2_connection *http2) {
    return CONTAINER_OF(http2, struct back_connection, http2);
}

static struct back_stream *first_stream(const struct list *streams) {
    return list_empty(streams) ? NULL : CONTAINER_OF(streams->next, struct back_stream, node);
}

static bool is_spent(const struct back_connection *connection) {
    const struct http2_connection *http2 = &connection->http2;
    return connection->retiring || http2->fault || http2->peer_leaving ||
           http2->last_id > STREAM_ID_MAX - 4 * STREAMS_MAX || !upstream_wanted(connection->upstream);
}

static void advertise(struct back_connection *connection) {
    connection->exclusive = connection->exclusive && connection->stream_count > 0;
    bool has_room = connection->stream_count < MIN(connection->http2.peers.max_streams, STREAMS_MAX);
    upstream_share(connection->upstream, connection->stream_count,
                   has_room && !connection->exclusive && !is_spent(connection));
}

void back_connection_reserve(struct back_connection *connection) {
    connection->exclusive = true;
    advertise(connection);
}

void back_connection_remove(struct back_stream *stream) {
    struct back_connection *connection = stream->connection;
    stream->connection = NULL;
    list_remove(&stream->node);
    connection->stream_count--;
    back_schedule_flush(connection);
    if (!stream->http2.open)
        return;
    http2_reset(&connection->http2, &stream->http2, H2_CANCEL);
    if (!token_bucket_take(&connection->resets, reset_rate, connection->scheduler->now_ms)) {
        connection->retiring = true;
        advertise(connection);
    }
}

static void fail_streams(struct list *streams, struct failure failure) {
    for (struct back_stream *stream; (stream = first_stream(streams));) {
        back_stream_fail(stream, failure);
        if (!stream->exchange)
            back_stream_free(stream);
    }
}

/* The caller gives up the upstream afterwards. */
static struct upstream *connection_free(struct back_connection *connection, enum fault fault) {
    struct upstream *upstream = connection->upstream;
    http2_free(&connection->http2);
    fail_streams(&connection->opened, (struct failure){ .fault = fault });
    fail_streams(&connection->waiting, (struct failure){ .fault = fault });
    deferred_cancel(&connection->flush);
    timer_cancel(&connection->idle_timer);
    timer_cancel(&connection->waiting_timer);
    free(connection);
    return upstream;
}

static void close_idle(struct back_connection *connection) {
    http2_send_goaway(&connection->http2, 0, H2_NO_ERROR);
    http2_flush(&connection->http2);
    upstream_close(connection_free(connection, FAULT_CLOSED), true);
}

static void on_idle_timeout(struct timer *timer) {
    close_idle(CONTAINER_OF(timer, struct back_connection, idle_timer));
}

static size_t room(struct http2_connection *http2) {
    return BACKLOG_MAX - MIN(upstream_backlog(connection_of(http2)->upstream), BACKLOG_MAX);
}

static void write_to_server(struct http2_connection *http2, const struct bytes *parts, size_t count,
                            bool complete UNUSED) {
    upstream_write(connection_of(http2)->upstream, parts, count);
}

/* Streams are opened only now, so a request that is cancelled in the turn of its arrival never leaves. */
static void open_waiting_streams(struct back_connection *connection) {
    struct http2_connection *http2 = &connection->http2;
    if (upstream_server_hash(connection->upstream) ==
        0) /* it waits for a server, and its request may yet move */
        return;
    if (http2->peer_leaving)
        fail_streams(&connection->waiting, (struct failure){ .fault = FAULT_GOING_AWAY });
    for (struct back_stream *stream;
         (stream = first_stream(&connection->waiting)) && http2_may_open(http2);) {
        if (buffer_len(&http2->output) >= room(http2))
            http2_flush(http2);
        if (room(http2) == 0)
            break;
        list_append(&connection->opened, &stream->node);
        back_stream_open(stream);
    }
    if (list_empty(&connection->waiting) || !http2->has_settings || http2_may_open(http2))
        timer_cancel(&connection->waiting_timer);
    else if (!timer_armed(&connection->waiting_timer))
        timer_set(connection->scheduler, &connection->waiting_timer, WAITING_MS);
}

/* A new connection takes requests before it knows how many streams its server allows. */
static void on_waiting_timeout(struct timer *timer) {
    struct back_connection *connection = CONTAINER_OF(timer, struct back_connection, waiting_timer);
    fail_streams(&connection->waiting,
                 (struct failure){ .fault = FAULT_GOING_AWAY, .reused = connection->http2.stream_count > 0 });
}

static void on_flush(struct deferred *deferred) {
    struct back_connection *connection = CONTAINER_OF(deferred, struct back_connection, flush);
    enum http2_fault *fault = &connection->http2.fault;
    open_waiting_streams(connection);
    http2_flush(&connection->http2);
    bool idle = connection->stream_count == 0;
    if (*fault) {
        log_info("closing a connection to HTTP/2 server %s, which %s", upstream_server(connection->upstream),
                 http2_fault_text(*fault));
        upstream_abort(
            connection_free(connection, *fault == H2_FAULT_NO_MEMORY ? FAULT_NO_MEMORY : FAULT_MALFORMED));
    } else if (idle && is_spent(connection)) {
        close_idle(connection);
    } else {
        advertise(connection);
        if (idle && !timer_armed(&connection->idle_timer))
            timer_set(connection->scheduler, &connection->idle_timer, connection->pool_timeout);
    }
}

static void tell_connected(const struct back_connection *connection, const struct list *streams) {
    LIST_EACH (node, streams) {
        struct back_stream *stream = CONTAINER_OF(node, struct back_stream, node);
        if (stream->exchange)
            exchange_connected(stream->exchange, connection->upstream);
    }
}

static void on_connected(void *owner) {
    struct back_connection *connection = owner;
    connection->connected = true;
    tell_connected(connection, &connection->opened);
    tell_connected(connection, &connection->waiting);
    back_schedule_flush(connection);
}

/* Each stream gets all that one read has brought for it in one piece, and without a copy. */
static void on_data(void *owner, struct bytes data) {
    struct back_connection *connection = owner;
    http2_receive(&connection->http2, data, connection->scheduler->now_ms);
    advertise(connection);
    for (struct list *node; (node = list_pop(&connection->arrived));)
        back_stream_deliver(CONTAINER_OF(node, struct back_stream, arrived_node));
    back_schedule_flush(connection);
}

static void on_drained(void *owner) {
    back_schedule_flush(owner);
}

static void on_end(void *owner, enum upstream_end end) {
    upstream_abort(connection_free(owner, fault_of_end(end)));
}

static void connection_take(struct back_connection *connection, struct back_stream *stream, bool exclusive) {
    stream->connection = connection;
    list_append(&connection->waiting, &stream->node);
    connection->stream_count++;
    connection->exclusive = exclusive;
    timer_cancel(&connection->idle_timer);
    advertise(connection);
    back_schedule_flush(connection);
    if (connection->connected)
        exchange_connected(stream->exchange, connection->upstream);
}

static bool move_request(void *owner, void *other_owner) {
    struct back_connection *connection = owner;
    struct back_stream *stream = first_stream(&connection->waiting);
    if (!stream || !stream->exchange || connection->stream_count > 1 || connection->exclusive)
        return false;
    back_connection_remove(stream);
    upstream_abort(connection_free(connection, FAULT_CLOSED));
    connection_take(other_owner, stream, false);
    return true;
}

/* It takes the upstream either way. */
static struct back_connection *connection_new(struct upstream *upstream,
                                              const struct attempt_options *options) {
    static const struct http2_handler http2_handler = { .room = room,
                                                        .write = write_to_server,
                                                        .on_response = back_stream_on_response,
                                                        .on_content = back_stream_on_content,
                                                        .on_trailers = back_stream_on_trailers,
                                                        .on_sent = back_stream_on_sent,
                                                        .on_close = back_stream_on_close };
    static const struct upstream_handler handler = { .on_connected = on_connected,
                                                     .on_data = on_data,
                                                     .on_drained = on_drained,
                                                     .on_end = on_end,
                                                     .move_request = move_request };
    struct back_connection *connection = malloc(sizeof *connection);
    if (!connection) {
        upstream_abort(upstream);
        return NULL;
    }
    *connection = (struct back_connection){ .upstream = upstream,
                                            .scheduler = options->worker_context->scheduler,
                                            .pool_timeout = options->upstream.backend->pool_timeout,
                                            .flush.run = on_flush,
                                            .idle_timer.fire = on_idle_timeout,
                                            .waiting_timer.fire = on_waiting_timeout };
    list_init(&connection->waiting);
    list_init(&connection->opened);
    list_init(&connection->arrived);
    upstream_set_owner(upstream, &handler, connection);
    http2_init(&connection->http2, &http2_handler, false,
               (struct http2_settings){ STREAMS_MAX, HEAD_MAX, STREAM_WINDOW }, CONNECTION_WINDOW);
    http2_start(&connection->http2);
    return connection;
}

static bool is_unused(void *owner, const void *context UNUSED) {
    const struct back_connection *connection = owner;
    return connection->stream_count == 0;
}

bool back_connection_add(struct back_stream *stream, const struct attempt_options *options, bool exclusive) {
    struct upstream_options wanted = options->upstream;
    wanted.fits = exclusive ? is_unused : NULL;
    struct upstream *upstream = upstream_open_shared(options->worker_context->backend_worker, &wanted);
    struct back_connection *connection = upstream ? upstream_owner(upstream) : NULL;
    if (upstream && !connection)
        connection = connection_new(upstream, options);
    if (!connection)
        return false;
    connection_take(connection, stream, exclusive);
    return true;
}
