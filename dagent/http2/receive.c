/* What each frame from the peer does (RFC 9113, 5.1 and 6). */
#include "common/base/metrics.h"
#include "dagent/http2/internal.h"

enum { CLOSED_HISTORY = 64 }; /* the bits of peer_closed */

DEFINE_LIMIT_COUNTER(too_many_streams, "max_streams")

/* Nobody pushes, so no stream with an even ID is ever opened. */
static bool is_idle(const struct http2_connection *connection, uint32_t id) {
    return id % 2 == 0 || id > connection->last_id;
}

/* 0 for a stream that is too old to be remembered. Late frames on those are ignored, as they are on a stream
 * that we have reset. */
static uint64_t history_bit(const struct http2_connection *connection, uint32_t id) {
    uint32_t age = (connection->last_id - id) / 2;
    return connection->is_server && age < CLOSED_HISTORY ? (uint64_t)1 << age : 0;
}

static void charge_frame(struct http2_connection *connection) {
    if (connection->earned_frames > 0)
        connection->earned_frames--;
    else if (connection->is_server &&
             !token_bucket_take(&connection->control_frames, http2_control_frame_rate(), connection->now_ms))
        http2_fail(connection, H2_FAULT_CONTROL_FRAMES);
}

static bool may_end(const struct http2_stream *stream) { /* RFC 9113, 8.1.1 */
    return stream->content_left == 0 || stream->content_left == CONTENT_UNLIMITED || stream->may_end_short;
}

static enum http2_error admit_content(struct http2_stream *stream, const struct http2_frame *frame) {
    if (stream->receiving == MESSAGE_ENDED)
        return H2_STREAM_CLOSED;
    if (frame->length > 0 && (int64_t)frame->length > stream->receive_window)
        return H2_FLOW_CONTROL_ERROR;
    if (stream->receiving == MESSAGE_HEAD || frame->content_len > stream->content_left)
        return H2_PROTOCOL_ERROR;
    stream->receive_window -= (int32_t)frame->length;
    if (stream->content_left != CONTENT_UNLIMITED)
        stream->content_left -= frame->content_len;
    return (frame->flags & FLAG_END_STREAM) && !may_end(stream) ? H2_PROTOCOL_ERROR : H2_NO_ERROR;
}

static enum http2_fault begin_data(struct http2_connection *connection, struct http2_stream *stream,
                                   const struct http2_frame *frame) {
    if (is_idle(connection, frame->stream_id))
        return H2_FAULT_STREAM_ID;
    if ((int64_t)frame->length > connection->receive_window)
        return H2_FAULT_WINDOW;
    connection->receive_window -= (int32_t)frame->length;
    if (frame->content_len == 0)
        charge_frame(connection);
    else if (stream)
        http2_earn_frames(connection, FRAMES_PER_DATA);
    enum http2_error error = stream ? admit_content(stream, frame) : H2_NO_ERROR;
    if (error)
        http2_reject(connection, stream, error);
    else if (!stream && (connection->peer_closed & history_bit(connection, frame->stream_id)))
        http2_refuse(connection, frame->stream_id, H2_STREAM_CLOSED);
    return H2_FAULT_NONE;
}

static enum http2_fault on_data(struct http2_connection *connection, const struct http2_frame *frame) {
    struct http2_stream *stream = http2_find(connection, frame->stream_id), discarding = { 0 };
    enum http2_fault fault = frame->first ? begin_data(connection, stream, frame) : H2_FAULT_NONE;
    if (fault)
        return fault;
    bool ended = frame->last && (frame->flags & FLAG_END_STREAM);
    if (ended)
        connection->peer_closed |= history_bit(connection, frame->stream_id);
    if (!stream || !stream->open) {
        http2_consume(connection, &discarding, 0);
        return H2_FAULT_NONE;
    }
    stream->unconsumed += (uint32_t)frame->payload.len;
    connection->unconsumed += frame->payload.len;
    if (ended)
        stream->receiving = MESSAGE_ENDED;
    if (ended || frame->payload.len > 0)
        connection->handler->on_content(stream, frame->payload, ended);
    http2_consume(connection, stream, 0); /* padding uses up credit too */
    http2_close_if_ended(connection, stream);
    return H2_FAULT_NONE;
}

static void begin_request(struct http2_connection *connection, uint32_t id, struct header_list *head,
                          bool ended) {
    uint32_t shift = (id - connection->last_id) / 2;
    connection->peer_closed = shift < CLOSED_HISTORY ? connection->peer_closed << shift : 0;
    connection->last_id = id;
    if (id > connection->accepted_id) { /* our GOAWAY has told the client so (RFC 9113, 6.8) */
        charge_frame(connection);
    } else if (connection->stream_count >= connection->ours.max_streams) {
        metric_add(&too_many_streams, 1);
        http2_refuse(connection, id, H2_REFUSED_STREAM);
    } else {
        http2_earn_frames(connection, FRAMES_PER_REQUEST);
        connection->handler->on_request(connection, id, head, ended);
    }
}

static void continue_stream(struct http2_connection *connection, struct http2_stream *stream,
                            struct header_list *list, bool ended) {
    if (stream->receiving == MESSAGE_ENDED) {
        http2_reject(connection, stream, H2_STREAM_CLOSED);
    } else if (stream->receiving == MESSAGE_HEAD) {
        connection->handler->on_response(stream, list, ended);
        if (ended && (stream->receiving == MESSAGE_HEAD || !may_end(stream)))
            http2_reject(connection, stream, H2_PROTOCOL_ERROR);
        else if (ended && stream->open) {
            stream->receiving = MESSAGE_ENDED;
            connection->handler->on_content(stream, (struct bytes){ 0 }, true);
        }
    } else if (!ended || !may_end(stream)) {
        http2_reject(connection, stream, H2_PROTOCOL_ERROR);
    } else {
        stream->receiving = MESSAGE_ENDED;
        connection->handler->on_trailers(stream, list);
    }
    http2_close_if_ended(connection, stream);
}

/* The only block that may still be on its way for a stream that we have reset is a client's trailers. */
static enum http2_fault judge_late_block(struct http2_connection *connection, uint32_t id,
                                         const struct header_list *list, bool ended) {
    struct reader in = header_list_reader(list);
    struct header first;
    charge_frame(connection);
    if (connection->peer_closed & history_bit(connection, id))
        return H2_FAULT_STREAM_CLOSED;
    bool is_trailers = ended && !(header_list_next(&in, &first) && header_is_pseudo(&first));
    return connection->is_server && !is_trailers ? H2_FAULT_STREAM_ID : H2_FAULT_NONE; /* RFC 9113, 5.1.1 */
}

static enum http2_fault on_headers(struct http2_connection *connection, const struct http2_frame *frame) {
    uint32_t id = frame->stream_id;
    bool is_new = is_idle(connection, id), ended = frame->flags & FLAG_END_STREAM;
    if (is_new && (!connection->is_server || id % 2 == 0))
        return H2_FAULT_STREAM_ID;
    struct header_list list = { 0 };
    enum http2_fault fault =
        hpack_decode(&connection->decoder, frame->payload, connection->ours.max_header_size, &list);
    struct http2_stream *stream = is_new ? NULL : http2_find(connection, id);
    if (!fault && is_new)
        begin_request(connection, id, &list, ended);
    else if (!fault && stream)
        continue_stream(connection, stream, &list, ended);
    else if (!fault)
        fault = judge_late_block(connection, id, &list, ended);
    if (ended)
        connection->peer_closed |= history_bit(connection, id);
    header_list_free(&list);
    return fault;
}

static enum http2_fault on_reset(struct http2_connection *connection, uint32_t id, struct reader in) {
    if (is_idle(connection, id))
        return H2_FAULT_STREAM_ID;
    struct http2_stream *stream = http2_find(connection, id);
    connection->peer_closed |= history_bit(connection, id);
    if (!stream)
        return H2_FAULT_NONE;
    if (stream->sending != MESSAGE_ENDED)
        http2_charge_reset(connection);
    http2_close_stream(connection, stream, CLOSED_BY_PEER, take_u32(&in));
    return H2_FAULT_NONE;
}

/* The streams' windows are changed once per frame, however often the frame repeats that setting. */
static enum http2_fault on_settings(struct http2_connection *connection, struct reader in) { /* 6.5.2 */
    uint32_t window = connection->peers.stream_window;
    while (in.rest.len > 0) {
        uint16_t setting = take_u16(&in);
        uint32_t value = take_u32(&in);
        if (setting == SETTING_HEADER_TABLE_SIZE)
            hpack_encoder_limit(&connection->encoder, value);
        else if (setting == SETTING_MAX_CONCURRENT_STREAMS)
            connection->peers.max_streams = value;
        else if (setting == SETTING_MAX_HEADER_LIST_SIZE)
            connection->peers.max_header_size = value;
        else if (setting == SETTING_INITIAL_WINDOW_SIZE)
            window = value;
        else if ((setting == SETTING_ENABLE_PUSH && value > (connection->is_server ? 1 : 0)) ||
                 (setting == SETTING_MAX_FRAME_SIZE && (value < H2_PAYLOAD_MAX || value > H2_PAYLOAD_LIMIT)))
            return H2_FAULT_SETTING;
        if (window > FLOW_WINDOW_MAX)
            return H2_FAULT_WINDOW;
    }
    connection->has_settings = true;
    http2_queue_frame(connection, FRAME_SETTINGS, FLAG_ACK, 0, (struct bytes){ 0 });
    return http2_set_initial_window(connection, window);
}

static void on_goaway(struct http2_connection *connection, struct reader in) {
    uint32_t last_id = take_u31(&in);
    connection->peer_leaving = true;
    if (!connection->is_server)
        connection->accepted_id = MIN(connection->accepted_id, last_id);
    while (!connection->is_server && connection->stream_count > 0) {
        struct http2_stream *newest = connection->streams[connection->stream_count - 1];
        if (newest->id <= last_id)
            break;
        http2_close_stream(connection, newest, CLOSED_BY_PEER, H2_REFUSED_STREAM);
    }
}

static bool size_fits_type(const struct http2_frame *frame) {
    size_t len = frame->payload.len;
    switch (frame->type) {
    case FRAME_PRIORITY:
        return len == 5;
    case FRAME_RST_STREAM:
    case FRAME_WINDOW_UPDATE:
        return len == 4;
    case FRAME_SETTINGS:
        return frame->flags & FLAG_ACK ? len == 0 : len % 6 == 0;
    case FRAME_PING:
        return len == PING_LEN;
    case FRAME_GOAWAY:
        return len >= 8;
    default:
        return true;
    }
}

static enum http2_fault on_control_frame(struct http2_connection *connection,
                                         const struct http2_frame *frame) {
    struct reader in = reader_of(frame->payload);
    uint32_t id = frame->stream_id;
    charge_frame(connection);
    if (!size_fits_type(frame))
        return H2_FAULT_FRAME_SIZE;
    if (id != 0 &&
        (frame->type == FRAME_SETTINGS || frame->type == FRAME_PING || frame->type == FRAME_GOAWAY))
        return H2_FAULT_STREAM_ID;
    switch (frame->type) {
    case FRAME_PRIORITY: /* checked, but not followed (RFC 9113, 5.3.2) */
        return id == 0 || take_u31(&in) == id ? H2_FAULT_STREAM_ID : H2_FAULT_NONE;
    case FRAME_RST_STREAM:
        return on_reset(connection, id, in);
    case FRAME_SETTINGS:
        return frame->flags & FLAG_ACK ? H2_FAULT_NONE : on_settings(connection, in);
    case FRAME_PUSH_PROMISE:
        return H2_FAULT_PUSH;
    case FRAME_PING:
        if (!(frame->flags & FLAG_ACK))
            http2_queue_frame(connection, FRAME_PING, FLAG_ACK, 0, frame->payload);
        else if (connection->handler->on_ping_ack)
            connection->handler->on_ping_ack(connection, frame->payload);
        return H2_FAULT_NONE;
    case FRAME_GOAWAY:
        on_goaway(connection, in);
        return H2_FAULT_NONE;
    case FRAME_WINDOW_UPDATE:
        return id != 0 && is_idle(connection, id) ? H2_FAULT_STREAM_ID
                                                  : http2_add_credit(connection, id, take_u31(&in));
    default: /* RFC 9113, 5.5 */
        return H2_FAULT_NONE;
    }
}

static enum http2_fault on_frame(struct http2_connection *connection, const struct http2_frame *frame) {
    if (!connection->has_settings && (frame->type != FRAME_SETTINGS || (frame->flags & FLAG_ACK)))
        return H2_FAULT_PREFACE; /* RFC 9113, 3.4 */
    if (frame->type == FRAME_DATA)
        return on_data(connection, frame);
    return frame->type == FRAME_HEADERS ? on_headers(connection, frame) : on_control_frame(connection, frame);
}

void http2_receive(struct http2_connection *connection, struct bytes in, uint64_t now_ms) {
    enum http2_fault fault = H2_FAULT_NONE;
    connection->now_ms = now_ms;
    connection->receiving = true;
    for (struct http2_frame frame;
         !connection->fault &&
         frame_reader_next(&connection->reader, &in, http2_block_max(connection), &frame, &fault);)
        http2_fail(connection, on_frame(connection, &frame));
    http2_fail(connection, fault);
    connection->receiving = false;
}
