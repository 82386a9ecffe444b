/* The life of a connection and of its streams. */
#include <stdlib.h>

#include "common/base/metrics.h"
#include "dagent/http2/internal.h"

DEFINE_LIMIT_COUNTER(too_many_resets, "http2_resets")
DEFINE_LIMIT_COUNTER(too_many_frames, "http2_control_frames")
DEFINE_LIMIT_COUNTER(too_many_continuations, "http2_continuations")
DEFINE_LIMIT_COUNTER(too_large_blocks, "http2_header_block")
DEFINE_LIMIT_COUNTER(too_many_unsent, "http2_unsent_frames")

static const struct {
    enum http2_error error;
    const char *text;
    const struct metric *limit;
} faults[] = {
    [H2_FAULT_NONE] = { H2_NO_ERROR, "did nothing wrong", NULL },
    [H2_FAULT_NO_MEMORY] = { H2_INTERNAL_ERROR, "could not be served for want of memory", NULL },
    [H2_FAULT_PREFACE] = { H2_PROTOCOL_ERROR, "did not begin with the preface of HTTP/2", NULL },
    [H2_FAULT_FRAME_SIZE] = { H2_FRAME_SIZE_ERROR, "sent a frame of a wrong size", NULL },
    [H2_FAULT_PADDING] = { H2_PROTOCOL_ERROR, "sent padding that is longer than its frame", NULL },
    [H2_FAULT_FRAME_ORDER] = { H2_PROTOCOL_ERROR, "interrupted a header block, or continued none", NULL },
    [H2_FAULT_STREAM_ID] = { H2_PROTOCOL_ERROR, "sent a frame on a stream that cannot have it", NULL },
    [H2_FAULT_STREAM_CLOSED] = { H2_STREAM_CLOSED, "sent HEADERS on a stream that it had closed", NULL },
    [H2_FAULT_SETTING] = { H2_PROTOCOL_ERROR, "sent a setting that is out of range", NULL },
    [H2_FAULT_PUSH] = { H2_PROTOCOL_ERROR, "sent PUSH_PROMISE", NULL },
    [H2_FAULT_ZERO_INCREMENT] = { H2_PROTOCOL_ERROR, "sent a WINDOW_UPDATE of 0", NULL },
    [H2_FAULT_WINDOW] = { H2_FLOW_CONTROL_ERROR, "broke the rules of flow control", NULL },
    [H2_FAULT_COMPRESSION] = { H2_COMPRESSION_ERROR, "sent a header block that cannot be decoded", NULL },
    [H2_FAULT_HEADER_TIMEOUT] = { H2_ENHANCE_YOUR_CALM, "passed the limit header_timeout", NULL },
    [H2_FAULT_HEADER_BLOCK] = { H2_ENHANCE_YOUR_CALM, "passed the limit http2_header_block",
                                &too_large_blocks },
    [H2_FAULT_CONTINUATIONS] = { H2_ENHANCE_YOUR_CALM, "passed the limit http2_continuations",
                                 &too_many_continuations },
    [H2_FAULT_RESETS] = { H2_ENHANCE_YOUR_CALM, "passed the limit http2_resets", &too_many_resets },
    [H2_FAULT_CONTROL_FRAMES] = { H2_ENHANCE_YOUR_CALM, "passed the limit http2_control_frames",
                                  &too_many_frames },
    [H2_FAULT_UNSENT_FRAMES] = { H2_ENHANCE_YOUR_CALM, "passed the limit http2_unsent_frames",
                                 &too_many_unsent },
};

void http2_init(struct http2_connection *connection, const struct http2_handler *handler, bool is_server,
                struct http2_settings settings, uint32_t connection_window) {
    *connection = (struct http2_connection){
        .handler = handler,
        .is_server = is_server,
        .ours = settings,
        .peers = { UINT32_MAX, UINT32_MAX, FLOW_WINDOW_INITIAL },
        .send_window = FLOW_WINDOW_INITIAL,
        .receive_window = (int32_t)connection_window,
        .full_receive_window = connection_window,
        .accepted_id = STREAM_ID_MAX,
        .reader.preface_left = is_server ? sizeof CLIENT_PREFACE - 1 : 0,
        .encoder.table_size = HPACK_TABLE_SIZE,
    };
    list_init(&connection->ready);
}

static void put_setting(struct writer *out, enum setting setting, uint32_t value) {
    put_u16(out, (uint16_t)setting);
    put_u32(out, value);
}

/* A server leaves out ENABLE_CONNECT_PROTOCOL. A browser then opens an HTTP/1.1 connection for a WebSocket,
 * and that one lives through an upgrade in place. */
void http2_start(struct http2_connection *connection) {
    uint8_t payload[3 * 6];
    struct writer out = writer_of(payload, sizeof payload);
    if (connection->is_server) {
        put_setting(&out, SETTING_MAX_CONCURRENT_STREAMS, connection->ours.max_streams);
    } else {
        if (!buffer_append(&connection->output, BYTES_LITERAL(CLIENT_PREFACE)))
            http2_fail(connection, H2_FAULT_NO_MEMORY);
        put_setting(&out, SETTING_ENABLE_PUSH, 0);
    }
    put_setting(&out, SETTING_INITIAL_WINDOW_SIZE, connection->ours.stream_window);
    put_setting(&out, SETTING_MAX_HEADER_LIST_SIZE, connection->ours.max_header_size);
    http2_queue_frame(connection, FRAME_SETTINGS, 0, 0, bytes_of(payload, out.len));
    if (connection->full_receive_window > FLOW_WINDOW_INITIAL)
        http2_queue_number(connection, FRAME_WINDOW_UPDATE, 0,
                           connection->full_receive_window - FLOW_WINDOW_INITIAL);
}

static void free_stream_table(struct http2_connection *connection) {
    free(connection->streams);
    connection->streams = NULL;
    connection->stream_count = connection->stream_capacity = 0;
}

void http2_shrink(struct http2_connection *connection) {
    hpack_decoder_shrink(&connection->decoder);
    hpack_encoder_free(&connection->encoder);
    if (connection->stream_count == 0)
        free_stream_table(connection);
}

void http2_free(struct http2_connection *connection) {
    for (size_t i = 0; i < connection->stream_count; i++) {
        connection->streams[i]->open = false;
        list_remove(&connection->streams[i]->ready_node);
    }
    free_stream_table(connection);
    frame_reader_free(&connection->reader);
    hpack_decoder_free(&connection->decoder);
    hpack_encoder_free(&connection->encoder);
    buffer_free(&connection->output);
}

void http2_stream_free(struct http2_stream *stream) {
    buffer_free(&stream->pending);
    header_list_free(&stream->trailers);
}

void http2_fail(struct http2_connection *connection, enum http2_fault fault) {
    if (connection->fault || !fault)
        return;
    connection->fault = fault;
    if (faults[fault].limit)
        metric_add(faults[fault].limit, 1);
}

uint32_t http2_last_processed(const struct http2_connection *connection) {
    if (!connection->is_server)
        return 0;
    return connection->input_replayed ? connection->accepted_id
                                      : MIN(connection->last_id, connection->accepted_id);
}

bool http2_say_fault(struct http2_connection *connection) {
    enum http2_fault fault = connection->fault;
    struct bytes text = bytes_of_text(faults[fault].text);
    uint8_t frame[128];
    struct writer out = writer_of(frame, sizeof frame);
    put_frame_header(&out, 8 + text.len, FRAME_GOAWAY, 0, 0);
    put_u32(&out, http2_last_processed(connection));
    put_u32(&out, faults[fault].error);
    put_bytes(&out, text);
    return buffer_append(&connection->output, bytes_of(frame, out.len));
}

const char *http2_fault_text(enum http2_fault fault) {
    return faults[fault].text;
}

/* The peer chooses the IDs, so a hash table would be open to collisions. */
static size_t count_streams_below(const struct http2_connection *connection, uint32_t id) {
    size_t low = 0, high = connection->stream_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (connection->streams[middle]->id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct http2_stream *http2_find(const struct http2_connection *connection, uint32_t id) {
    size_t index = count_streams_below(connection, id);
    bool found = index < connection->stream_count && connection->streams[index]->id == id;
    return found ? connection->streams[index] : NULL;
}

bool http2_add_stream(struct http2_connection *connection, struct http2_stream *stream, uint32_t id) {
    if (connection->stream_count == connection->stream_capacity) {
        uint32_t capacity = MAX(2 * connection->stream_capacity, 8);
        struct http2_stream **streams = realloc(connection->streams, capacity * sizeof *streams);
        if (!streams)
            return false;
        connection->streams = streams;
        connection->stream_capacity = capacity;
    }
    connection->streams[connection->stream_count++] = stream;
    stream->id = id;
    stream->open = true;
    stream->send_window = (int32_t)connection->peers.stream_window;
    stream->receive_window = (int32_t)connection->ours.stream_window;
    return true;
}

void http2_close_stream(struct http2_connection *connection, struct http2_stream *stream,
                        enum stream_closer closer, uint32_t error) {
    size_t index = count_streams_below(connection, stream->id);
    connection->stream_count--;
    memmove(&connection->streams[index], &connection->streams[index + 1],
            (connection->stream_count - index) * sizeof *connection->streams);
    stream->open = false;
    list_remove(&stream->ready_node);
    http2_consume(connection, stream, stream->unconsumed);
    connection->handler->on_close(stream, closer, error);
}

void http2_close_if_ended(struct http2_connection *connection, struct http2_stream *stream) {
    if (stream->open && stream->sending == MESSAGE_ENDED && stream->receiving == MESSAGE_ENDED)
        http2_close_stream(connection, stream, CLOSED_NORMALLY, H2_NO_ERROR);
}

bool http2_accept(struct http2_connection *connection, struct http2_stream *stream, uint32_t id, bool ended,
                  uint64_t content_len) {
    stream->receiving = ended ? MESSAGE_ENDED : MESSAGE_BODY;
    stream->content_left = content_len;
    return http2_add_stream(connection, stream, id);
}

void http2_refuse(struct http2_connection *connection, uint32_t id, enum http2_error error) {
    /* REFUSED_STREAM invites the client to send the request again (RFC 9113, 8.7). */
    if (error == H2_REFUSED_STREAM && connection->input_replayed)
        error = H2_INTERNAL_ERROR;
    http2_queue_number(connection, FRAME_RST_STREAM, id, error);
    http2_charge_reset(connection);
}

/* Until the server has stated its limit, a second stream might be refused. */
bool http2_may_open(const struct http2_connection *connection) {
    return !connection->fault && !connection->peer_leaving && connection->last_id < STREAM_ID_MAX &&
           connection->stream_count < (connection->has_settings ? connection->peers.max_streams : 1);
}

bool http2_open(struct http2_connection *connection, struct http2_stream *stream) {
    uint32_t id = connection->last_id == 0 ? 1 : connection->last_id + 2;
    if (!http2_add_stream(connection, stream, id))
        return false;
    connection->last_id = id;
    return true;
}

void http2_reset(struct http2_connection *connection, struct http2_stream *stream, uint32_t error) {
    if (!stream->open)
        return;
    http2_queue_number(connection, FRAME_RST_STREAM, stream->id, error);
    http2_close_stream(connection, stream, CLOSED_BY_US, error);
}

void http2_reject(struct http2_connection *connection, struct http2_stream *stream, enum http2_error error) {
    http2_reset(connection, stream, error);
    http2_charge_reset(connection);
}

void http2_charge_reset(struct http2_connection *connection) {
    if (connection->is_server &&
        !token_bucket_take(&connection->resets, http2_reset_rate(connection), connection->now_ms))
        http2_fail(connection, H2_FAULT_RESETS);
}

void http2_earn_reset(struct http2_connection *connection) {
    token_bucket_give(&connection->resets, 1);
}
