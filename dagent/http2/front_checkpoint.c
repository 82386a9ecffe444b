/* What the GAgent keeps, sealed, so that another DAgent can go on with an HTTP/2 connection.
 *
 * The state goes with every write. It has the connection's settings and windows, a few bytes for each open
 * stream, and the offset up to which the input had been read.
 *
 * The base is larger, and is sent seldom. It has the header table and the heads of open requests as of some
 * earlier offset, and the GAgent keeps the input from there on. The next DAgent skims that input up to the
 * state's offset, which brings the table and the heads up to date. What follows is ordinary input. */
#include "common/base/check.h"
#include "common/base/metrics.h"
#include "common/base/varint.h"
#include "dagent/http2/front.h"

enum {
    FORMAT_VERSION = 1,
    REBASE_MIN = 16 * 1024,
    REBASE_MAX = 128 * 1024,
    HEADS_MAX = 1024 * 1024, /* before compression; it bounds the work that a base takes */
    STREAM_STATE_MAX = HTTP2_SAVED_STREAM_MAX + 1,
    DOWNLOAD_STATE_MAX = VARINT_MAX + 1 + DOWNLOAD_SAVED_MAX,
};

DEFINE_LIMIT_COUNTER(too_large, "http2_checkpoint_size")

enum stream_flag { HAD_CONTENT = 1, HAS_EXCHANGE = 2, HAS_DOWNLOAD = 4 };

static void save_stream(struct front_connection *connection, size_t index, struct writer *out) {
    struct front_stream *stream = front_stream_of(connection->http2.streams[index]);
    front_stream_save_download(stream);
    /* If space is short, a download is reset rather than the whole connection. */
    size_t reserved = (connection->http2.stream_count - index) * STREAM_STATE_MAX + DOWNLOAD_STATE_MAX;
    bool has_download = buffer_len(&stream->download) > 0 && out->len + reserved <= out->size;
    connection->downloads_unsaved |= buffer_len(&stream->download) > 0 && !has_download;
    http2_save_stream(&connection->http2, index, out);
    put_u8(out, (stream->had_content ? HAD_CONTENT : 0) | (stream->exchange ? HAS_EXCHANGE : 0) |
                    (has_download ? HAS_DOWNLOAD : 0));
    if (has_download) {
        put_varint(out, stream->http2.content_sent);
        put_counted(out, buffer_bytes(&stream->download));
    }
}

static bool load_stream(struct front_connection *connection, struct reader *in) {
    struct front_stream *stream = front_stream_new(connection);
    if (!stream || !http2_load_stream(&connection->http2, &stream->http2, in))
        return false;
    uint8_t flags = take_u8(in);
    stream->had_content = flags & HAD_CONTENT;
    stream->upload_lost = flags & HAS_EXCHANGE;
    stream->download_saved = flags & HAS_DOWNLOAD;
    if (!stream->download_saved)
        return true;
    stream->http2.content_sent = take_varint(in, INT64_MAX);
    return buffer_append(&stream->download, take_counted(in, DOWNLOAD_SAVED_MAX));
}

/* False if it does not fit. */
static bool save_state(struct front_connection *connection, struct writer *out) {
    put_u8(out, FORMAT_VERSION);
    put_varint(out, connection->input_offset);
    put_varint(out, goaway_saved_stage(&connection->goaway));
    http2_save(&connection->http2, out, connection->scheduler->now_ms);
    put_varint(out, connection->http2.stream_count);
    connection->downloads_unsaved = false;
    for (size_t i = 0; i < connection->http2.stream_count && !out->overrun; i++)
        save_stream(connection, i, out);
    if (out->overrun || connection->downloads_unsaved)
        metric_add(&too_large, 1);
    return !out->overrun;
}

static bool load_state(struct front_connection *connection, struct reader in) {
    bool valid = take_u8(&in) == FORMAT_VERSION;
    connection->resume_offset = take_varint(&in, INT64_MAX);
    connection->goaway.stage = (enum goaway_stage)take_varint(&in, GOAWAY_FINAL);
    valid = valid && http2_load(&connection->http2, &in, connection->scheduler->now_ms);
    for (size_t count = take_varint(&in, CHECKPOINT_STATE_MAX); valid && count > 0; count--)
        valid = load_stream(connection, &in);
    return valid && !in.overrun;
}

bool front_write_checkpoint(struct front_connection *connection, const struct bytes *parts, size_t count) {
    uint8_t state[CHECKPOINT_STATE_MAX];
    struct writer out = writer_of(state, sizeof state);
    if (!CHECK(!connection->http2.receiving) || !save_state(connection, &out))
        return false;
    client_stream_write_checkpoint(connection->client, parts, count, bytes_of(state, out.len));
    return true;
}

static bool append_varint(struct buffer *buffer, uint64_t value) {
    uint8_t room[VARINT_MAX];
    struct writer out = writer_of(room, sizeof room);
    put_varint(&out, value);
    return buffer_append(buffer, bytes_of(room, out.len));
}

/* False without memory. */
static bool save_head(struct front_stream *stream, struct hpack_encoder *encoder, struct buffer *base) {
    struct buffer block = { 0 };
    bool saved = hpack_encode(encoder, &stream->head, &block);
    stream->head_unsaved = buffer_len(base) + buffer_len(&block) + 3 * VARINT_MAX > CHECKPOINT_BASE_MAX;
    if (saved && !stream->head_unsaved)
        saved = append_varint(base, stream->http2.id) && append_varint(base, buffer_len(&block)) &&
                buffer_append(base, buffer_bytes(&block));
    buffer_free(&block);
    return saved;
}

/* The heads of one client are much alike, so they are compressed with a table of their own. They go on for as
 * long as they fit, and the stream ID 0 ends them. False without memory. */
static bool save_heads(struct front_connection *connection, struct buffer *base) {
    struct hpack_encoder encoder = { .table_size = HPACK_TABLE_SIZE };
    bool saved = true, full = false;
    connection->heads_size = 0;
    LIST_EACH (node, &connection->streams) {
        struct front_stream *stream = CONTAINER_OF(node, struct front_stream, node);
        if (header_list_empty(&stream->head))
            continue;
        connection->heads_size += stream->head.size;
        stream->head_unsaved = full || connection->heads_size > HEADS_MAX;
        saved = saved && (stream->head_unsaved || save_head(stream, &encoder, base));
        full = stream->head_unsaved;
    }
    hpack_encoder_free(&encoder);
    if (full)
        metric_add(&too_large, 1);
    return saved && append_varint(base, 0);
}

/* Trailers, which have no pseudo-fields, are not taken for the head. */
static void keep_head(struct http2_stream *http2, struct header_list *block) {
    struct front_stream *stream = front_stream_of(http2);
    struct reader in = header_list_reader(block);
    struct header first;
    if (header_list_empty(&stream->head) && !block->truncated && header_list_next(&in, &first) &&
        header_is_pseudo(&first))
        header_list_move(&stream->head, block);
}

static bool load_heads(struct front_connection *connection, struct reader *in) {
    struct hpack_decoder decoder = { 0 };
    enum http2_fault fault = H2_FAULT_NONE;
    for (uint32_t id; !fault && (id = (uint32_t)take_varint(in, STREAM_ID_MAX)) != 0;) {
        struct header_list head = { 0 };
        struct http2_stream *stream = http2_find(&connection->http2, id);
        fault = hpack_decode(&decoder, take_counted(in, CHECKPOINT_BASE_MAX),
                             connection->http2.ours.max_header_size, &head);
        if (stream && !fault)
            keep_head(stream, &head);
        header_list_free(&head);
    }
    hpack_decoder_free(&decoder);
    return !fault && !in->overrun;
}

static bool save_base(struct front_connection *connection, struct buffer *base) {
    size_t max = MIN(http2_saved_input_max(&connection->http2) + 1 + VARINT_MAX, CHECKPOINT_BASE_MAX - 1);
    struct writer out = writer_of(buffer_reserve(base, max), max);
    put_u8(&out, FORMAT_VERSION);
    put_varint(&out, connection->input_offset);
    http2_save_input(&connection->http2, &out);
    if (!out.at || out.overrun)
        return false;
    buffer_commit(base, out.len);
    return save_heads(connection, base);
}

static bool load_base(struct front_connection *connection, struct reader in) {
    bool valid = take_u8(&in) == FORMAT_VERSION;
    connection->input_offset = connection->base_offset = take_varint(&in, connection->resume_offset);
    return valid && http2_load_input(&connection->http2, &in) && load_heads(connection, &in);
}

bool front_rebase_due(const struct front_connection *connection) {
    return connection->input_offset - connection->base_offset >=
           MIN(MAX(REBASE_MIN, connection->heads_size), REBASE_MAX);
}

bool front_rebase(struct front_connection *connection, bool idle) {
    if (!connection->keeps_checkpoints || connection->state != FRONT_SERVING || connection->http2.fault ||
        buffer_len(&connection->http2.output) > 0)
        return false;
    uint8_t state[CHECKPOINT_STATE_MAX];
    struct writer out = writer_of(state, sizeof state);
    struct buffer base = { 0 };
    bool done = save_state(connection, &out) && save_base(connection, &base) &&
                client_stream_rebase(connection->client, buffer_bytes(&base), bytes_of(state, out.len), idle);
    if (done)
        connection->base_offset = connection->input_offset;
    buffer_free(&base);
    return done;
}

bool front_load_checkpoint(struct front_connection *connection, const struct checkpoint *checkpoint) {
    connection->state = FRONT_CATCHING_UP;
    return load_state(connection, reader_of(checkpoint->state)) &&
           (checkpoint->base.len == 0 || load_base(connection, reader_of(checkpoint->base)));
}

void front_catch_up(struct front_connection *connection, struct bytes *in) {
    struct bytes known = bytes_first(*in, connection->resume_offset - connection->input_offset);
    *in = bytes_after(*in, known.len);
    connection->input_offset += known.len;
    http2_skim(&connection->http2, known, keep_head);
    if (connection->input_offset < connection->resume_offset || connection->http2.fault)
        return;
    connection->state = FRONT_SERVING;
    timer_cancel(&connection->header_timer);
    goaway_resume(&connection->goaway, connection->goaway.stage);
    LIST_EACH (node, &connection->streams)
        front_stream_resume(CONTAINER_OF(node, struct front_stream, node));
}
