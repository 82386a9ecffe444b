/* The connection of an HTTP/2 client: its frames, its limits and its end. */
#include <stdlib.h>

#include "common/base/metrics.h"
#include "common/config/routing.h"
#include "dagent/http2/front.h"
#include "dagent/protocols.h"

enum {
    STREAM_WINDOW = 256 * 1024,
    CONNECTION_WINDOW = 1024 * 1024,
    WITHHELD_MAX = 8 * 1024 * 1024, /* until so much waits for backends, stalled uploads hold up no other */
    CONTINUATIONS_MAX = 8,          /* enough for the largest max_header_size */
    BLOCK_OVERRUN_FACTOR = 4,       /* up to this multiple of max_header_size, the answer is a 431 */
    RESET_BURST = 500,
    RESETS_PER_SECOND = 30,
    FRAME_BURST = 1000,
    FRAMES_PER_SECOND = 100,
    FRAMES_PER_REQUEST = 16,
    FRAMES_PER_DATA = 4,
    UNSENT_FRAMES_MAX = 1000, /* and four for each stream */
    LAST_RESPONSES_MS = 5000, /* after the client's FIN; few clients of HTTP/2 read on */
};

DEFINE_LIMIT_COUNTER(too_many_streams, "max_streams")
DEFINE_LIMIT_COUNTER(too_many_resets, "http2_resets")
DEFINE_LIMIT_COUNTER(too_many_frames, "http2_control_frames")
DEFINE_LIMIT_COUNTER(too_many_continuations, "http2_continuations")
DEFINE_LIMIT_COUNTER(too_large_blocks, "http2_header_block")
DEFINE_LIMIT_COUNTER(too_many_unsent, "http2_unsent_frames")

static struct front_connection *connection_of(struct framer *framer) {
    return CONTAINER_OF(framer, struct front_connection, framer);
}

static uint64_t connection_number(const struct front_connection *connection) {
    struct connection_info info;
    client_stream_info(connection->client, &info);
    return info.number;
}

/* Returns what makes nghttp2 stop at once. */
static int connection_refuse(struct front_connection *connection, const struct metric *limit) {
    metric_add(limit, 1);
    log_info(LOG_CONN "closing an HTTP/2 client that passed the %s", connection_number(connection),
             limit->labels);
    connection->framer.failed = true;
    connection->error_code = NGHTTP2_ENHANCE_YOUR_CALM;
    front_schedule_flush(connection);
    return NGHTTP2_ERR_CALLBACK_FAILURE;
}

static int connection_charge_reset(struct front_connection *connection) {
    bool allowed = token_bucket_spend(&connection->resets, connection->scheduler->now_ms);
    return allowed ? 0 : connection_refuse(connection, &too_many_resets);
}

static void connection_close(struct front_connection *connection, bool clean) {
    if (!connection->closed)
        client_stream_finish(connection->client, clean);
    connection->closed = true;
}

/* A session that has failed makes no more frames, so this one is written by hand (RFC 9113, 6.8). */
static void connection_break_off(struct front_connection *connection) {
    uint8_t frame[17];
    struct writer out = writer_of(frame, sizeof frame);
    put_number(&out, 8, 3);
    put_u8(&out, NGHTTP2_GOAWAY);
    put_u8(&out, NGHTTP2_FLAG_NONE);
    put_u32(&out, 0);
    put_u32(&out, (uint32_t)nghttp2_session_get_last_proc_stream_id(connection->framer.session));
    put_u32(&out, connection->error_code);
    client_stream_write(connection->client, &(struct bytes){ frame, out.len }, 1, WRITE_CLOSE);
    connection->closed = true;
}

static void connection_end_block(struct front_connection *connection) {
    connection->block_stream_id = 0;
    block_free(&connection->block);
    timer_cancel(&connection->header_timer);
}

static int on_begin_frame(nghttp2_session *session, const nghttp2_frame_hd *header, void *framer) {
    struct front_connection *connection = connection_of(framer);
    if (header->type == NGHTTP2_HEADERS && connection->stream_count >= connection->max_streams &&
        header->stream_id > nghttp2_session_get_last_proc_stream_id(session))
        metric_add(&too_many_streams, 1); /* nghttp2 does the refusing */
    if (header->type != NGHTTP2_CONTINUATION)
        connection->continuations = 0;
    else if (++connection->continuations == CONTINUATIONS_MAX && !(header->flags & NGHTTP2_FLAG_END_HEADERS))
        return connection_refuse(connection, &too_many_continuations);
    bool allowed = token_bucket_spend(&connection->frames, connection->scheduler->now_ms);
    return allowed ? 0 : connection_refuse(connection, &too_many_frames);
}

static int on_begin_headers(nghttp2_session *session UNUSED, const nghttp2_frame *frame, void *framer) {
    struct front_connection *connection = connection_of(framer);
    connection_end_block(connection);
    connection->block_stream_id = frame->hd.stream_id;
    return 0;
}

static int on_header(nghttp2_session *session UNUSED, const nghttp2_frame *frame UNUSED, const uint8_t *name,
                     size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags UNUSED,
                     void *framer) {
    struct front_connection *connection = connection_of(framer);
    if (!block_add(&connection->block, bytes_of(name, name_len), bytes_of(value, value_len),
                   connection->max_header_size))
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    /* One byte of HPACK can stand for thousands. */
    if (connection->block.size > (size_t)BLOCK_OVERRUN_FACTOR * connection->max_header_size)
        return connection_refuse(connection, &too_large_blocks);
    return 0;
}

static int connection_take_block(struct front_connection *connection, const nghttp2_frame *frame,
                                 struct front_stream *stream) {
    bool costs_a_reset = connection->block.overflowed;
    if (frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
        token_bucket_earn(&connection->frames, FRAMES_PER_REQUEST);
        timer_cancel(&connection->idle_timer);
        if (!front_stream_open(connection, frame->hd.stream_id, frame_ends_stream(frame)))
            framer_check(&connection->framer,
                         nghttp2_submit_rst_stream(connection->framer.session, NGHTTP2_FLAG_NONE,
                                                   frame->hd.stream_id, NGHTTP2_REFUSED_STREAM));
    } else if (stream && !front_stream_end_request(stream, &connection->block)) {
        costs_a_reset = true; /* it frees the stream while the backend is still at work, as a reset does */
    }
    connection_end_block(connection);
    return costs_a_reset ? connection_charge_reset(connection) : 0;
}

static int on_frame_received(nghttp2_session *session, const nghttp2_frame *frame, void *framer) {
    struct front_connection *connection = connection_of(framer);
    struct front_stream *stream = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    switch (frame->hd.type) {
    case NGHTTP2_HEADERS:
        return connection_take_block(connection, frame, stream);
    case NGHTTP2_DATA:
        if (stream && frame_ends_stream(frame))
            front_stream_end_request(stream, NULL);
        return 0;
    case NGHTTP2_RST_STREAM:
        return stream ? connection_charge_reset(connection) : 0;
    case NGHTTP2_PING:
        goaway_on_ping(&connection->goaway, &frame->ping);
        return 0;
    default:
        return 0;
    }
}

static int on_content(nghttp2_session *session, uint8_t flags UNUSED, int32_t stream_id, const uint8_t *data,
                      size_t len, void *framer) {
    struct front_connection *connection = connection_of(framer);
    struct front_stream *stream = nghttp2_session_get_stream_user_data(session, stream_id);
    connection->connection_debt += len;
    token_bucket_earn(&connection->frames, FRAMES_PER_DATA);
    if (stream)
        front_stream_receive(stream, bytes_of(data, len));
    return 0;
}

/* A client that provokes our resets gains as much as by sending its own. */
static int connection_note_reset(struct front_connection *connection, uint32_t error_code) {
    bool ours = error_code == NGHTTP2_NO_ERROR || error_code == NGHTTP2_INTERNAL_ERROR ||
                error_code == NGHTTP2_CANCEL;
    return ours ? 0 : connection_charge_reset(connection);
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *framer) {
    struct front_connection *connection = connection_of(framer);
    if (frame->hd.type == NGHTTP2_RST_STREAM)
        return connection_note_reset(connection, frame->rst_stream.error_code);
    goaway_on_frame_sent(&connection->goaway, frame);
    struct front_stream *stream =
        frame_ends_stream(frame) ? nghttp2_session_get_stream_user_data(session, frame->hd.stream_id) : NULL;
    if (stream)
        front_stream_on_response_sent(stream);
    return 0;
}

static int on_stream_close(nghttp2_session *session, int32_t stream_id, uint32_t error_code UNUSED,
                           void *framer) {
    struct front_connection *connection = connection_of(framer);
    struct front_stream *stream = nghttp2_session_get_stream_user_data(session, stream_id);
    if (stream)
        front_stream_on_close(stream);
    if (stream_id == connection->block_stream_id)
        connection_end_block(connection);
    return 0;
}

static void install_callbacks(nghttp2_session_callbacks *callbacks) {
    nghttp2_session_callbacks_set_on_begin_frame_callback(callbacks, on_begin_frame);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame_received);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_content);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
}

static size_t sink_room(struct framer *framer) {
    struct front_connection *connection = connection_of(framer);
    bool mute = connection->closed || goaway_is_silent(&connection->goaway);
    return mute ? 0 : client_stream_room(connection->client);
}

static void sink_write(struct framer *framer, const struct bytes *parts, size_t count) {
    client_stream_write(connection_of(framer)->client, parts, count, WRITE_MORE);
}

static void sink_on_taken(struct framer *framer, struct outbox *outbox) {
    token_bucket_earn(&connection_of(framer)->frames, FRAMES_PER_DATA);
    front_stream_on_taken(outbox);
}

static void connection_keep_watch(struct front_connection *connection) {
    if (connection->block_stream_id != 0 && !timer_armed(&connection->header_timer))
        timer_set(connection->scheduler, &connection->header_timer, connection->header_timeout);
    if (list_empty(&connection->streams) && !timer_armed(&connection->idle_timer))
        timer_set(connection->scheduler, &connection->idle_timer, connection->idle_timeout);
}

static void on_flush(struct deferred *deferred) {
    struct front_connection *connection = CONTAINER_OF(deferred, struct front_connection, flush);
    struct framer *framer = &connection->framer;
    if (connection->closed)
        return;
    if (connection->connection_debt > 0 && connection->withheld <= WITHHELD_MAX) {
        framer_check(framer,
                     nghttp2_session_consume_connection(framer->session, connection->connection_debt));
        connection->connection_debt = 0;
    }
    framer_flush(framer);
    deferred_cancel(deferred); /* what the flush asked for is done right here */
    goaway_after_flush(&connection->goaway);
    front_streams_free(&connection->closed_streams, OUTCOME_CANCELLED);
    size_t unsent = nghttp2_session_get_outbound_queue_size(framer->session);
    if (!framer->failed && unsent > UNSENT_FRAMES_MAX + (size_t)4 * connection->max_streams)
        connection_refuse(connection, &too_many_unsent);
    if (framer->failed)
        connection_break_off(connection);
    else if (framer_finished(framer) || (connection->input_ended && list_empty(&connection->streams)))
        connection_close(connection, true);
    else
        connection_keep_watch(connection);
}

static void on_header_timeout(struct timer *timer) {
    struct front_connection *connection = CONTAINER_OF(timer, struct front_connection, header_timer);
    outcome_count(OUTCOME_HEADER_TIMEOUT);
    connection->framer.failed = true; /* no other frame can pass an unfinished block */
    connection->error_code = NGHTTP2_ENHANCE_YOUR_CALM;
    front_schedule_flush(connection);
}

static void on_idle_timeout(struct timer *timer) {
    goaway_start(&CONTAINER_OF(timer, struct front_connection, idle_timer)->goaway);
}

static void on_last_responses_timeout(struct timer *timer) {
    connection_close(CONTAINER_OF(timer, struct front_connection, last_responses_timer), false);
}

static void on_data(void *state, struct bytes plaintext, bool replayed) {
    struct front_connection *connection = state;
    if (replayed) /* the state of HPACK and of the streams died with the other DAgent */
        connection_close(connection, false);
    if (connection->closed || connection->framer.failed)
        return;
    ssize_t result = nghttp2_session_mem_recv(connection->framer.session, plaintext.at, plaintext.len);
    if (result < 0 && !connection->framer.failed) {
        log_info(LOG_CONN "closing an HTTP/2 client: %s", connection_number(connection),
                 nghttp2_strerror((int)result));
        connection->framer.failed = true;
        if (result != NGHTTP2_ERR_NOMEM)
            connection->error_code = NGHTTP2_PROTOCOL_ERROR;
    }
    front_schedule_flush(connection);
}

static void on_input_end(void *state, enum input_end end) {
    struct front_connection *connection = state;
    if (end == INPUT_CUT) {
        connection_close(connection, false);
        return;
    }
    connection->input_ended = true;
    front_streams_cut_short(connection);
    timer_set(connection->scheduler, &connection->last_responses_timer, LAST_RESPONSES_MS);
    front_schedule_flush(connection);
}

static void on_room(void *state) {
    front_schedule_flush(state);
}

static void on_drain(void *state) {
    struct front_connection *connection = state;
    goaway_start(&connection->goaway);
}

static void on_close(void *state) {
    struct front_connection *connection = state;
    front_streams_free(&connection->closed_streams, OUTCOME_CANCELLED);
    front_streams_free(&connection->streams, OUTCOME_CLIENT_LEFT);
    connection_end_block(connection);
    framer_close(&connection->framer);
    deferred_cancel(&connection->flush);
    timer_cancel(&connection->idle_timer);
    timer_cancel(&connection->last_responses_timer);
    goaway_abandon(&connection->goaway);
    free(connection);
}

static void connection_init(struct front_connection *connection, struct client_stream *client) {
    static const struct framer_sink sink = { .room = sink_room,
                                             .write = sink_write,
                                             .on_taken = sink_on_taken };
    const struct worker_context *worker_context = client_stream_context(client);
    struct connection_info info;
    client_stream_info(client, &info);
    const struct config_listener *limits =
        listener_limits(routing_listener(worker_context->config, info.session.listener));
    uint64_t now_ms = worker_context->scheduler->now_ms;
    *connection = (struct front_connection){
        .framer.sink = &sink,
        .client = client,
        .scheduler = worker_context->scheduler,
        .max_header_size = (uint32_t)limits->max_header_size,
        .max_streams = limits->max_streams,
        .header_timeout = limits->header_timeout,
        .idle_timeout = limits->idle_timeout,
        .resets = token_bucket_of(RESET_BURST, RESETS_PER_SECOND, now_ms),
        .frames = token_bucket_of(FRAME_BURST, FRAMES_PER_SECOND, now_ms),
        .flush.run = on_flush,
        .header_timer.fire = on_header_timeout,
        .idle_timer.fire = on_idle_timeout,
        .last_responses_timer.fire = on_last_responses_timeout,
        .goaway = goaway_of(&connection->framer, worker_context->scheduler, &connection->flush),
        .error_code = NGHTTP2_INTERNAL_ERROR,
    };
    list_init(&connection->streams);
    list_init(&connection->closed_streams);
}

bool http2_serve(struct client_stream *client) {
    static const struct protocol http2 = { .on_data = on_data,
                                           .on_input_end = on_input_end,
                                           .on_room = on_room,
                                           .on_drain = on_drain,
                                           .on_close = on_close };
    struct front_connection *connection = malloc(sizeof *connection);
    if (!connection)
        return false;
    connection_init(connection, client);
    /* Without ENABLE_CONNECT_PROTOCOL, a browser opens an HTTP/1.1 connection for a WebSocket, and that one
     * lives through an upgrade in place. */
    const nghttp2_settings_entry settings[] = {
        { NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, connection->max_streams },
        { NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, STREAM_WINDOW },
        { NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, connection->max_header_size },
    };
    if (!framer_open(&connection->framer, true, install_callbacks, settings, ARRAY_LEN(settings),
                     CONNECTION_WINDOW)) {
        on_close(connection);
        return false;
    }
    client_stream_serve(client, &http2, connection);
    front_schedule_flush(connection);
    return true;
}
