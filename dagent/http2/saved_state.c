/* A server's connection as bytes. Another release may read them, so their order and meaning never change
 * without a new version in front_checkpoint.c. */
#include "common/base/varint.h"
#include "dagent/http2/internal.h"

enum { MAX_STREAMS_MAX = 1 << 20, MAX_HEADER_SIZE_MAX = 1 << 24 }; /* far above what a config can say */

size_t http2_saved_input_max(const struct http2_connection *connection) {
    const struct frame_reader *reader = &connection->reader;
    return buffer_len(&reader->partial) + buffer_len(&reader->block) + HPACK_TABLE_SIZE + 12 * VARINT_MAX;
}

void http2_save_input(const struct http2_connection *connection, struct writer *out) {
    frame_reader_save(&connection->reader, out);
    hpack_decoder_save(&connection->decoder, out);
}

bool http2_load_input(struct http2_connection *connection, struct reader *in) {
    return frame_reader_load(&connection->reader, in) && hpack_decoder_load(&connection->decoder, in);
}

/* A window is saved as its distance from a usual value, with the sign in the lowest bit. */
static void put_window(struct writer *out, int32_t window, uint32_t usual) {
    int64_t used = (int64_t)usual - window;
    put_varint(out, used < 0 ? (uint64_t)-used * 2 + 1 : (uint64_t)used * 2);
}

static int32_t take_window(struct reader *in, uint32_t usual) {
    uint64_t number = take_varint(in, (uint64_t)UINT32_MAX * 2);
    int64_t distance = (int64_t)(number / 2), window = number % 2 ? usual + distance : usual - distance;
    in->overrun = in->overrun || window > FLOW_WINDOW_MAX || window < -FLOW_WINDOW_MAX;
    return in->overrun ? 0 : (int32_t)window;
}

static void put_bucket(struct writer *out, struct token_bucket bucket, struct token_rate rate,
                       uint64_t now_ms) {
    token_bucket_refill(&bucket, rate, now_ms);
    put_varint(out, bucket.used);
}

void http2_save(const struct http2_connection *connection, struct writer *out, uint64_t now_ms) {
    put_varint(out, connection->has_settings);
    put_varint(out, connection->peer_leaving);
    put_varint(out, connection->ours.max_streams);
    put_varint(out, connection->ours.max_header_size);
    put_varint(out, connection->ours.stream_window);
    put_varint(out, connection->full_receive_window);
    put_varint(out, connection->peers.stream_window);
    put_varint(out, connection->encoder.table_size);
    put_window(out, connection->send_window, FLOW_WINDOW_INITIAL);
    put_window(out, connection->receive_window, connection->full_receive_window);
    put_varint(out, connection->last_id);
    put_varint(out, STREAM_ID_MAX - connection->accepted_id);
    put_u64(out, connection->peer_closed);
    put_bucket(out, connection->resets, http2_reset_rate(connection), now_ms);
    put_bucket(out, connection->control_frames, http2_control_frame_rate(), now_ms);
    put_varint(out, connection->earned_frames);
}

bool http2_load(struct http2_connection *connection, struct reader *in, uint64_t now_ms) {
    connection->has_settings = take_varint(in, 1);
    connection->peer_leaving = take_varint(in, 1);
    connection->ours.max_streams = (uint32_t)take_varint(in, MAX_STREAMS_MAX);
    connection->ours.max_header_size = (uint32_t)take_varint(in, MAX_HEADER_SIZE_MAX);
    connection->ours.stream_window = (uint32_t)take_varint(in, FLOW_WINDOW_MAX);
    connection->full_receive_window = (uint32_t)take_varint(in, FLOW_WINDOW_MAX);
    connection->peers.stream_window = (uint32_t)take_varint(in, FLOW_WINDOW_MAX);
    connection->encoder.table_size = (uint32_t)take_varint(in, HPACK_TABLE_SIZE);
    connection->send_window = take_window(in, FLOW_WINDOW_INITIAL);
    connection->receive_window = take_window(in, connection->full_receive_window);
    connection->last_id = (uint32_t)take_varint(in, STREAM_ID_MAX);
    connection->accepted_id = STREAM_ID_MAX - (uint32_t)take_varint(in, STREAM_ID_MAX);
    connection->peer_closed = take_u64(in);
    connection->resets = (struct token_bucket){ take_varint(in, UINT32_MAX), now_ms };
    connection->control_frames = (struct token_bucket){ take_varint(in, UINT32_MAX), now_ms };
    connection->earned_frames = (uint32_t)take_varint(in, INT32_MAX);
    connection->now_ms = now_ms;
    return !in->overrun && connection->receive_window >= 0 &&
           MIN(connection->ours.stream_window, connection->full_receive_window) >= FLOW_WINDOW_INITIAL;
}

static uint32_t id_before(const struct http2_connection *connection, size_t index) {
    return index > 0 ? connection->streams[index - 1]->id : 0;
}

void http2_save_stream(const struct http2_connection *connection, size_t index, struct writer *out) {
    const struct http2_stream *stream = connection->streams[index];
    enum message_phase sending = stream->sending == MESSAGE_ENDING ? MESSAGE_BODY : stream->sending;
    put_varint(out, stream->id - id_before(connection, index));
    put_u8(out, (uint8_t)(sending << 1 | (stream->receiving == MESSAGE_ENDED)));
    put_window(out, stream->send_window, connection->peers.stream_window);
    put_window(out, stream->receive_window, connection->ours.stream_window);
}

bool http2_load_stream(struct http2_connection *connection, struct http2_stream *stream, struct reader *in) {
    uint32_t previous = id_before(connection, connection->stream_count);
    uint32_t id = previous + (uint32_t)take_varint(in, connection->last_id - previous);
    unsigned phases =
        (unsigned)take_varint(in, MESSAGE_ENDED << 1); /* a stream that ended both ways is closed */
    int32_t send_window = take_window(in, connection->peers.stream_window);
    int32_t receive_window = take_window(in, connection->ours.stream_window);
    if (in->overrun || id == previous || id % 2 == 0 || phases >> 1 == MESSAGE_ENDING || receive_window < 0 ||
        !http2_accept(connection, stream, id, phases & 1, CONTENT_UNLIMITED))
        return false;
    stream->sending = phases >> 1;
    stream->send_window = send_window;
    stream->receive_window = receive_window;
    return true;
}

void http2_skim(struct http2_connection *connection, struct bytes in,
                void (*on_block)(struct http2_stream *stream, struct header_list *block)) {
    enum http2_fault fault = H2_FAULT_NONE;
    struct http2_frame frame;
    while (!connection->fault && !fault &&
           frame_reader_next(&connection->reader, &in, http2_block_max(connection), &frame, &fault)) {
        if (frame.type != FRAME_HEADERS)
            continue;
        struct header_list block = { 0 };
        struct http2_stream *stream = http2_find(connection, frame.stream_id);
        fault = hpack_decode(&connection->decoder, frame.payload, connection->ours.max_header_size, &block);
        if (stream && !fault)
            on_block(stream, &block);
        header_list_free(&block);
    }
    http2_fail(connection, fault);
}
