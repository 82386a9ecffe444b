/* A connection to an HTTP/2 server, which the requests of all of a worker's clients share. nghttp2's
 * callbacks only note what has arrived; each stream hands it on at the end of the turn. */
#include <stdlib.h>

#include "dagent/http2/back.h"

enum {
    STREAM_WINDOW = 128 * 1024,
    CONNECTION_WINDOW = 32 * 1024 * 1024, /* always renewed at once: the streams' windows bound the memory */
    STREAMS_MAX = 100,
    BACKLOG_MAX = 256 * 1024,
    UNSENT_FRAMES_MAX = 1000,
};

static struct back_connection *connection_of(struct framer *framer) {
    return CONTAINER_OF(framer, struct back_connection, framer);
}

static bool connection_is_spent(const struct back_connection *connection) {
    return connection->retiring || connection->framer.failed || !upstream_wanted(connection->upstream) ||
           !nghttp2_session_check_request_allowed(connection->framer.session);
}

static void connection_advertise(struct back_connection *connection) {
    uint32_t max = connection->has_settings
                       ? nghttp2_session_get_remote_settings(connection->framer.session,
                                                             NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS)
                       : STREAMS_MAX;
    upstream_share(connection->upstream, connection->stream_count,
                   connection->stream_count < MIN(max, STREAMS_MAX) && !connection_is_spent(connection));
}

static void connection_drop_stream(struct back_connection *connection, struct back_stream *stream,
                                   struct failure failure) {
    if (!stream->complete)
        back_stream_fail(stream, failure);
    list_remove(&stream->node);
    connection->stream_count--;
    stream->connection = NULL;
    back_stream_schedule(stream);
}

/* The caller gives up the upstream afterwards. */
static struct upstream *connection_dissolve(struct back_connection *connection, enum fault fault) {
    LIST_EACH (node, &connection->streams) {
        struct back_stream *stream = CONTAINER_OF(node, struct back_stream, node);
        connection_drop_stream(connection, stream, (struct failure){ .fault = fault });
        if (!stream->exchange)
            back_stream_free(stream);
    }
    struct upstream *upstream = connection->upstream;
    framer_close(&connection->framer);
    deferred_cancel(&connection->flush);
    timer_cancel(&connection->idle_timer);
    free(connection);
    return upstream;
}

static void connection_close_idle(struct back_connection *connection) {
    framer_check(&connection->framer,
                 nghttp2_session_terminate_session(connection->framer.session, NGHTTP2_NO_ERROR));
    framer_flush(&connection->framer);
    upstream_close(connection_dissolve(connection, FAULT_CLOSED), true);
}

static void on_idle_timeout(struct timer *timer) {
    connection_close_idle(CONTAINER_OF(timer, struct back_connection, idle_timer));
}

static void on_flush(struct deferred *deferred) {
    struct back_connection *connection = CONTAINER_OF(deferred, struct back_connection, flush);
    struct framer *framer = &connection->framer;
    framer_flush(framer);
    bool idle = connection->stream_count == 0;
    if (framer->failed || (!idle && framer_finished(framer)) ||
        nghttp2_session_get_outbound_queue_size(framer->session) > UNSENT_FRAMES_MAX) {
        upstream_abort(connection_dissolve(connection, FAULT_MALFORMED));
    } else if (idle && connection_is_spent(connection)) {
        connection_close_idle(connection);
    } else {
        connection_advertise(connection);
        if (idle && !timer_armed(&connection->idle_timer))
            timer_set(connection->scheduler, &connection->idle_timer, connection->pool_timeout);
    }
}

/* NULL also for a stream whose response is no longer wanted. */
static struct back_stream *stream_listening(nghttp2_session *session, int32_t stream_id) {
    struct back_stream *stream = nghttp2_session_get_stream_user_data(session, stream_id);
    return stream && stream->exchange && !stream->failed ? stream : NULL;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags UNUSED,
                     void *framer UNUSED) {
    struct back_stream *stream = stream_listening(session, frame->hd.stream_id);
    if (!stream)
        return 0;
    stream->heard = true;
    if (!block_add(stream->has_head ? &stream->trailers : &stream->head, bytes_of(name, name_len),
                   bytes_of(value, value_len), stream->head_limit))
        back_stream_fail(stream, (struct failure){ .fault = FAULT_NO_MEMORY });
    return 0;
}

static int on_content(nghttp2_session *session, uint8_t flags UNUSED, int32_t stream_id, const uint8_t *data,
                      size_t len, void *framer) {
    struct back_stream *stream = stream_listening(session, stream_id);
    framer_check(framer, nghttp2_session_consume_connection(session, len));
    if (!stream)
        return 0;
    if (!buffer_append(&stream->content, bytes_of(data, len)))
        back_stream_fail(stream, (struct failure){ .fault = FAULT_NO_MEMORY });
    back_stream_schedule(stream);
    return 0;
}

static int on_frame_received(nghttp2_session *session, const nghttp2_frame *frame, void *framer) {
    struct back_connection *connection = connection_of(framer);
    connection->has_settings = connection->has_settings || frame->hd.type == NGHTTP2_SETTINGS;
    if (frame->hd.type == NGHTTP2_GOAWAY) {
        connection->last_stream = frame->goaway.last_stream_id;
        connection->has_answered |= connection->last_stream > 0;
    }
    struct back_stream *stream = stream_listening(session, frame->hd.stream_id);
    if (!stream || (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    if (frame->hd.type == NGHTTP2_HEADERS && !stream->has_head) {
        back_stream_take_head(stream);
        connection->has_answered = true;
    }
    stream->complete = frame_ends_stream(frame);
    back_stream_schedule(stream);
    return 0;
}

/* Before the frame, not after it: a request that has partly left must count as sent. */
static int on_frame_leaving(nghttp2_session *session, const nghttp2_frame *frame, void *framer UNUSED) {
    struct back_stream *stream = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (stream && frame->hd.type == NGHTTP2_HEADERS)
        stream->sent = true;
    return 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *framer UNUSED) {
    struct back_stream *stream = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    if (stream && frame_ends_stream(frame))
        stream->request_sent = true;
    return 0;
}

static int on_stream_close(nghttp2_session *session, int32_t stream_id, uint32_t error_code, void *framer) {
    struct back_connection *connection = connection_of(framer);
    struct back_stream *stream = nghttp2_session_get_stream_user_data(session, stream_id);
    if (!stream)
        return 0;
    enum fault fault = error_code != NGHTTP2_REFUSED_STREAM  ? FAULT_RESET
                       : stream_id > connection->last_stream ? FAULT_GOING_AWAY
                                                             : FAULT_REFUSED;
    connection_drop_stream(connection, stream, (struct failure){ .fault = fault, .code = error_code });
    back_schedule_flush(connection);
    return 0;
}

static void install_callbacks(nghttp2_session_callbacks *callbacks) {
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_content);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_received);
    nghttp2_session_callbacks_set_before_frame_send_callback(callbacks, on_frame_leaving);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
}

static size_t sink_room(struct framer *framer) {
    return BACKLOG_MAX - MIN(upstream_backlog(connection_of(framer)->upstream), BACKLOG_MAX);
}

static void sink_write(struct framer *framer, const struct bytes *parts, size_t count) {
    upstream_write(connection_of(framer)->upstream, parts, count);
}

static void sink_on_taken(struct framer *framer UNUSED, struct outbox *outbox) {
    struct back_stream *stream = CONTAINER_OF(outbox, struct back_stream, outbox);
    if (stream->congested)
        back_stream_schedule(stream);
}

static void on_connected(void *owner) {
    struct back_connection *connection = owner;
    connection->connected = true;
    LIST_EACH (node, &connection->streams) {
        struct back_stream *stream = CONTAINER_OF(node, struct back_stream, node);
        if (stream->exchange && !stream->failed)
            exchange_connected(stream->exchange, connection->upstream);
    }
}

static void on_data(void *owner, struct bytes data) {
    struct back_connection *connection = owner;
    struct framer *framer = &connection->framer;
    if (!framer->failed && nghttp2_session_mem_recv(framer->session, data.at, data.len) < 0)
        framer->failed = true;
    connection_advertise(connection);
    back_schedule_flush(connection);
}

static void on_drained(void *owner) {
    back_schedule_flush(owner);
}

static void on_end(void *owner, enum upstream_end end) {
    upstream_abort(connection_dissolve(owner, fault_of_end(end)));
}

/* It takes the upstream either way. */
static struct back_connection *connection_new(struct upstream *upstream,
                                              const struct attempt_options *options) {
    static const struct framer_sink sink = { .room = sink_room,
                                             .write = sink_write,
                                             .on_taken = sink_on_taken };
    static const struct upstream_handler handler = {
        .on_connected = on_connected, .on_data = on_data, .on_drained = on_drained, .on_end = on_end
    };
    static const nghttp2_settings_entry settings[] = {
        { NGHTTP2_SETTINGS_ENABLE_PUSH, 0 }, { NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW }
    };
    struct back_connection *connection = malloc(sizeof *connection);
    if (!connection) {
        upstream_abort(upstream);
        return NULL;
    }
    *connection = (struct back_connection){ .framer.sink = &sink,
                                            .upstream = upstream,
                                            .scheduler = options->worker_context->scheduler,
                                            .pool_timeout = options->upstream.backend->pool_timeout,
                                            .last_stream = INT32_MAX,
                                            .flush.run = on_flush,
                                            .idle_timer.fire = on_idle_timeout };
    list_init(&connection->streams);
    upstream_set_owner(upstream, &handler, connection);
    if (framer_open(&connection->framer, false, install_callbacks, settings, ARRAY_LEN(settings),
                    CONNECTION_WINDOW))
        return connection;
    upstream_abort(connection_dissolve(connection, FAULT_NO_MEMORY));
    return NULL;
}

static struct back_connection *connection_for(const struct attempt_options *options) {
    struct upstream *upstream =
        upstream_open_shared(options->worker_context->backend_worker, &options->upstream);
    if (!upstream)
        return NULL;
    struct back_connection *connection = upstream_owner(upstream);
    return connection ? connection : connection_new(upstream, options);
}

bool back_connection_carry(struct back_stream *stream, const struct attempt_options *options) {
    struct back_connection *connection = connection_for(options);
    if (!connection)
        return false;
    struct outbox *outbox = &stream->outbox;
    LOCAL_PAIRS(pairs);
    pairs_of_block(&pairs, &stream->request);
    if (pairs.failed) {
        back_schedule_flush(connection);
        return false;
    }
    nghttp2_data_provider body = outbox_provider(outbox);
    bool bodiless = outbox->last && outbox_len(outbox) == 0 && buffer_len(&outbox->trailers.text) == 0;
    outbox->deferred = false;
    outbox->stream_id = nghttp2_submit_request(connection->framer.session, NULL, pairs.items, pairs.count,
                                               bodiless ? NULL : &body, stream);
    framer_check(&connection->framer, outbox->stream_id);
    back_schedule_flush(connection);
    if (outbox->stream_id < 0)
        return false;
    stream->connection = connection;
    list_append(&connection->streams, &stream->node);
    connection->stream_count++;
    timer_cancel(&connection->idle_timer);
    connection_advertise(connection);
    if (connection->connected)
        exchange_connected(stream->exchange, connection->upstream);
    return true;
}

void back_connection_cancel(struct back_stream *stream) {
    struct framer *framer = &stream->connection->framer;
    framer_check(framer, nghttp2_submit_rst_stream(framer->session, NGHTTP2_FLAG_NONE,
                                                   stream->outbox.stream_id, NGHTTP2_CANCEL));
    back_schedule_flush(stream->connection);
}
