/* The connection of an HTTP/2 client: its input and output, its timers, its moves and its end. */
#include <stdlib.h>

#include "common/config/routing.h"
#include "dagent/http2/front.h"
#include "dagent/session/protocols.h"

enum {
    STREAM_WINDOW = 256 * 1024,
    CONNECTION_WINDOW = 1024 * 1024,
    QUIET_MS = 1000,     /* without a stream or a frame, until the connection is at rest */
    PROBE_MS = 1000,     /* between the PINGs that find out whether a client that has sent FIN still reads */
    MOVE_WAIT_MS = 2000, /* for a moment without an open stream, before GOAWAY is sent after all */
    WRITE_MAX = 256 * 1024,
    LAST_WRITE_MAX = 64 * 1024,
};

static size_t room(struct http2_connection *http2) {
    struct front_connection *connection = front_connection_of(http2);
    if (connection->state == FRONT_CATCHING_UP || connection->state == FRONT_CLOSED)
        return 0;
    return goaway_limit_room(&connection->goaway, MIN(client_stream_room(connection->client), WRITE_MAX));
}

static void write_to_client(struct http2_connection *http2, const struct bytes *parts, size_t count,
                            bool complete) {
    struct front_connection *connection = front_connection_of(http2);
    if (!complete || !connection->keeps_checkpoints || !front_write_checkpoint(connection, parts, count))
        client_stream_write(connection->client, parts, count, WRITE_MORE);
}

static void on_ping_ack(struct http2_connection *http2, struct bytes payload) {
    goaway_on_ping_ack(&front_connection_of(http2)->goaway, payload);
}

static void finish(struct front_connection *connection, bool clean) {
    if (connection->state != FRONT_CLOSED)
        client_stream_finish(connection->client, clean);
    connection->state = FRONT_CLOSED;
}

/* The GOAWAY can only follow all that is queued. If that is much, or may have a gap, the client gets a cut.
 */
static void finish_with_fault(struct front_connection *connection) {
    struct http2_connection *http2 = &connection->http2;
    struct connection_info info;
    client_stream_info(connection->client, &info);
    log_info(LOG_CONN "closing an HTTP/2 client that %s", info.number, http2_fault_text(http2->fault));
    if (connection->state == FRONT_CATCHING_UP || http2->fault == H2_FAULT_NO_MEMORY ||
        buffer_len(&http2->output) > LAST_WRITE_MAX || !http2_say_fault(http2)) {
        finish(connection, false);
        return;
    }
    struct bytes last = buffer_bytes(&http2->output);
    client_stream_write(connection->client, &last, 1, WRITE_CLOSE);
    connection->state = FRONT_CLOSED;
}

static bool is_idle(const struct front_connection *connection) {
    return connection->http2.stream_count == 0 && !frame_reader_in_block(&connection->http2.reader);
}

static bool is_finished(const struct front_connection *connection) {
    const struct http2_connection *http2 = &connection->http2;
    return http2->stream_count == 0 && buffer_len(&http2->output) == 0 &&
           (connection->state == FRONT_INPUT_ENDED || connection->goaway.stage == GOAWAY_FINAL ||
            http2->peer_leaving);
}

static void set_timers(struct front_connection *connection) {
    if (!frame_reader_in_block(&connection->http2.reader))
        timer_cancel(&connection->header_timer);
    else if (!timer_armed(&connection->header_timer))
        timer_set(connection->scheduler, &connection->header_timer, connection->header_timeout);
    if (connection->http2.stream_count > 0)
        return;
    timer_set(connection->scheduler, &connection->quiet_timer, QUIET_MS);
    if (!timer_armed(&connection->idle_timer))
        timer_set(connection->scheduler, &connection->idle_timer, connection->idle_timeout);
}

static bool may_rest(const struct front_connection *connection) {
    return is_idle(connection) && connection->goaway.stage == GOAWAY_NONE;
}

static void on_flush(struct deferred *deferred) {
    struct front_connection *connection = CONTAINER_OF(deferred, struct front_connection, flush);
    struct http2_connection *http2 = &connection->http2;
    if (connection->state == FRONT_CLOSED || (connection->state == FRONT_CATCHING_UP && !http2->fault))
        return;
    goaway_flush(&connection->goaway);
    deferred_cancel(deferred); /* what the flush asked for is done right here */
    front_streams_free(&connection->closed_streams, OUTCOME_CANCELLED);
    if (http2->fault) {
        finish_with_fault(connection);
        return;
    }
    if (is_finished(connection)) {
        finish(connection, true);
        return;
    }
    if (connection->has_blocked_streams && buffer_len(&http2->output) == 0)
        front_streams_unblock(connection);
    if (connection->base_wanted)
        connection->base_wanted = !front_rebase(connection, may_rest(connection));
    else if (connection->move_wanted && may_rest(connection))
        front_rebase(connection, true);
    else if (front_rebase_due(connection))
        front_rebase(connection, false);
    set_timers(connection);
}

static void on_header_timeout(struct timer *timer) {
    struct front_connection *connection = CONTAINER_OF(timer, struct front_connection, header_timer);
    outcome_count(OUTCOME_HEADER_TIMEOUT);
    http2_fail(&connection->http2, H2_FAULT_HEADER_TIMEOUT); /* no other frame can pass an unfinished block */
    front_schedule_flush(connection);
}

static void on_idle_timeout(struct timer *timer) {
    goaway_start(&CONTAINER_OF(timer, struct front_connection, idle_timer)->goaway);
}

static void on_quiet(struct timer *timer) {
    struct front_connection *connection = CONTAINER_OF(timer, struct front_connection, quiet_timer);
    if (connection->http2.stream_count > 0)
        return;
    http2_shrink(&connection->http2);
    if (may_rest(connection))
        front_rebase(connection, true);
}

/* A client that has closed its socket answers the PING with a reset, which ends its requests. */
static void on_probe(struct timer *timer) {
    struct front_connection *connection = CONTAINER_OF(timer, struct front_connection, probe_timer);
    front_streams_end_input(connection);
    if (connection->http2.stream_count > 0 && buffer_len(&connection->http2.output) == 0)
        http2_send_ping(&connection->http2, BYTES_LITERAL("reading?"));
    timer_set(connection->scheduler, timer, PROBE_MS);
    front_schedule_flush(connection);
}

static void on_move_timeout(struct timer *timer) {
    goaway_start(&CONTAINER_OF(timer, struct front_connection, move_timer)->goaway);
}

static void on_data(void *state, struct bytes plaintext, bool replayed) {
    struct front_connection *connection = state;
    if (replayed && !connection->keeps_checkpoints) /* the connection's state died with the other DAgent */
        finish(connection, false);
    connection->http2.input_replayed = replayed;
    if (connection->state == FRONT_CATCHING_UP)
        front_catch_up(connection, &plaintext);
    if (connection->state == FRONT_SERVING) {
        connection->input_offset += plaintext.len;
        http2_receive(&connection->http2, plaintext, connection->scheduler->now_ms);
    }
    if (!connection->http2.fault) /* or else the rest of this input has not been read */
        connection->http2.input_replayed = client_stream_awaits_replay(connection->client);
    front_schedule_flush(connection);
}

static void on_input_end(void *state, enum input_end end) {
    struct front_connection *connection = state;
    connection->outcome = OUTCOME_CLIENT_LEFT;
    if (end == INPUT_CUT || connection->state != FRONT_SERVING) {
        finish(connection, false);
        return;
    }
    connection->state = FRONT_INPUT_ENDED;
    on_probe(&connection->probe_timer);
}

static void on_room(void *state) {
    front_schedule_flush(state);
}

static void on_drain(void *state) {
    struct front_connection *connection = state;
    goaway_start(&connection->goaway);
}

static void on_move_wanted(void *state) {
    struct front_connection *connection = state;
    connection->move_wanted = true;
    timer_set(connection->scheduler, &connection->move_timer, MOVE_WAIT_MS);
    front_schedule_flush(connection);
}

static void on_checkpoint_wanted(void *state) {
    struct front_connection *connection = state;
    connection->base_wanted = true;
    front_schedule_flush(connection);
}

static bool has_only_movable_downloads(struct front_connection *connection) {
    LIST_EACH (node, &connection->streams) {
        struct front_stream *stream = CONTAINER_OF(node, struct front_stream, node);
        front_stream_save_download(stream);
        if (buffer_len(&stream->download) == 0 || stream->had_content ||
            stream->http2.receiving != MESSAGE_ENDED || !stream->exchange ||
            !exchange_download_should_move(stream->exchange))
            return false;
    }
    return true;
}

static bool checkpoint_is_lossless(const struct front_connection *connection) {
    LIST_EACH (node, &connection->streams)
        if (CONTAINER_OF(node, struct front_stream, node)->head_unsaved)
            return false;
    return !connection->downloads_unsaved;
}

static bool suspend(void *state, enum move_reason reason) {
    struct front_connection *connection = state;
    if (connection->state != FRONT_SERVING || connection->goaway.stage > GOAWAY_FINAL)
        return false;
    http2_flush(&connection->http2);
    front_schedule_flush(connection);
    bool idle = connection->http2.stream_count == 0;
    if (!idle && (reason != MOVE_DRAIN || !has_only_movable_downloads(connection)))
        return false;
    if (!front_rebase(connection, may_rest(connection)) || !checkpoint_is_lossless(connection))
        return false;
    connection->state = FRONT_CLOSED;
    connection->outcome = OUTCOME_MOVED;
    return true;
}

static void on_close(void *state) {
    struct front_connection *connection = state;
    http2_free(&connection->http2);
    front_streams_free(&connection->closed_streams, OUTCOME_CANCELLED);
    front_streams_free(&connection->streams, connection->outcome);
    deferred_cancel(&connection->flush);
    timer_cancel(&connection->header_timer);
    timer_cancel(&connection->idle_timer);
    timer_cancel(&connection->quiet_timer);
    timer_cancel(&connection->probe_timer);
    timer_cancel(&connection->move_timer);
    goaway_abandon(&connection->goaway);
    free(connection);
}

static void connection_init(struct front_connection *connection, struct client_stream *client) {
    static const struct http2_handler handler = { .room = room,
                                                  .write = write_to_client,
                                                  .on_request = front_stream_on_request,
                                                  .on_content = front_stream_on_content,
                                                  .on_trailers = front_stream_on_trailers,
                                                  .on_sent = front_stream_on_sent,
                                                  .on_close = front_stream_on_close,
                                                  .on_ping_ack = on_ping_ack };
    const struct worker_context *worker_context = client_stream_context(client);
    struct connection_info info;
    client_stream_info(client, &info);
    const struct config_listener *limits =
        listener_limits(routing_listener(worker_context->config, info.session.listener));
    *connection = (struct front_connection){
        .client = client,
        .scheduler = worker_context->scheduler,
        .state = FRONT_SERVING,
        .outcome = OUTCOME_PROXY_CUT,
        .header_timeout = limits->header_timeout,
        .idle_timeout = limits->idle_timeout,
        .flush.run = on_flush,
        .header_timer.fire = on_header_timeout,
        .idle_timer.fire = on_idle_timeout,
        .quiet_timer.fire = on_quiet,
        .probe_timer.fire = on_probe,
        .move_timer.fire = on_move_timeout,
        .goaway = goaway_of(&connection->http2, worker_context->scheduler, &connection->flush),
        .keeps_checkpoints = client_stream_keeps_checkpoints(client),
    };
    list_init(&connection->streams);
    list_init(&connection->closed_streams);
    struct http2_settings settings = { limits->max_streams, (uint32_t)limits->max_header_size,
                                       STREAM_WINDOW };
    http2_init(&connection->http2, &handler, true, settings, CONNECTION_WINDOW);
}

bool http2_serve(struct client_stream *client) {
    static const struct protocol http2 = { .on_data = on_data,
                                           .on_input_end = on_input_end,
                                           .on_room = on_room,
                                           .on_drain = on_drain,
                                           .on_move_wanted = on_move_wanted,
                                           .on_checkpoint_wanted = on_checkpoint_wanted,
                                           .suspend = suspend,
                                           .on_close = on_close };
    const struct checkpoint *checkpoint = client_stream_checkpoint(client);
    struct front_connection *connection = malloc(sizeof *connection);
    if (!connection)
        return false;
    connection_init(connection, client);
    connection->http2.input_replayed = client_stream_awaits_replay(client);
    connection->replay = checkpoint->may_repeat ? REPLAY_IF_SAFE : REPLAY_FORBIDDEN;
    if (checkpoint->state.len == 0 && checkpoint->base.len == 0) {
        http2_start(&connection->http2);
    } else if (front_load_checkpoint(connection, checkpoint)) {
        timer_set(connection->scheduler, &connection->header_timer, connection->header_timeout);
        front_catch_up(connection, &(struct bytes){ 0 });
    } else {
        on_close(connection);
        return false;
    }
    client_stream_serve(client, &http2, connection);
    front_schedule_flush(connection);
    return true;
}
