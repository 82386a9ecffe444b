/* The output queue. Small content is copied into it; large content is written from where it lies, gathered
 * with the frame headers that the queue holds for it. */
#include "dagent/http2/internal.h"

enum {
    CONTENT_MAX = H2_PAYLOAD_MAX - H2_HEADER_LEN, /* so that a full frame fills one TLS record */
    COPY_MAX = 4 * 1024,                          /* up to here, a copy costs less than a write of its own */
    INSERTS_MAX = 32,
    WRITE_OVERRUN_MAX = 32 * 1024, /* by so much a write may pass the room, to end with the queue empty */
    UNSENT_FRAMES_MAX = 1000,      /* and UNSENT_FRAMES_PER_STREAM for each stream that may be open */
    UNSENT_FRAMES_PER_STREAM = 4,
};

struct gather { /* content that belongs between the bytes of the output queue */
    size_t room, len, count;
    struct insert {
        size_t offset;
        struct bytes content;
        struct buffer *pending; /* that holds the content, or NULL */
    } inserts[INSERTS_MAX];
};

struct source { /* the content that a stream has to send */
    const struct bytes *views;
    size_t offset, len; /* into the first view; of all that is left */
    struct buffer *pending;
};

static void append(struct http2_connection *connection, struct bytes bytes) {
    if (!connection->fault && !buffer_append(&connection->output, bytes))
        http2_fail(connection, H2_FAULT_NO_MEMORY);
}

/* It reserves room for `copied` bytes more, so that the queue never ends within a frame. */
static void begin_frame(struct http2_connection *connection, enum frame_type type, unsigned flags,
                        uint32_t id, size_t len, size_t copied) {
    uint8_t *room = connection->fault ? NULL : buffer_reserve(&connection->output, H2_HEADER_LEN + copied);
    if (!room) {
        http2_fail(connection, H2_FAULT_NO_MEMORY);
        return;
    }
    struct writer out = writer_of(room, H2_HEADER_LEN);
    put_frame_header(&out, len, type, flags, id);
    buffer_commit(&connection->output, H2_HEADER_LEN);
}

void http2_queue_frame(struct http2_connection *connection, enum frame_type type, unsigned flags, uint32_t id,
                       struct bytes payload) {
    begin_frame(connection, type, flags, id, payload.len, payload.len);
    append(connection, payload);
    connection->unsent_frames++;
}

void http2_queue_number(struct http2_connection *connection, enum frame_type type, uint32_t id,
                        uint32_t number) {
    uint8_t payload[4];
    struct writer out = writer_of(payload, sizeof payload);
    put_u32(&out, number);
    http2_queue_frame(connection, type, 0, id, bytes_of(payload, sizeof payload));
}

void http2_send_ping(struct http2_connection *connection, struct bytes payload) {
    http2_queue_frame(connection, FRAME_PING, 0, 0, payload);
}

void http2_send_goaway(struct http2_connection *connection, uint32_t last_id, enum http2_error error) {
    uint8_t payload[8];
    struct writer out = writer_of(payload, sizeof payload);
    put_u32(&out, last_id);
    put_u32(&out, error);
    http2_queue_frame(connection, FRAME_GOAWAY, 0, 0, bytes_of(payload, sizeof payload));
    if (connection->is_server)
        connection->accepted_id = last_id;
}

static void queue_block(struct http2_connection *connection, uint32_t id, const struct header_list *list,
                        unsigned flags) {
    struct buffer encoded = { 0 };
    if (!hpack_encode(&connection->encoder, list, &encoded) ||
        !buffer_reserve(&connection->output,
                        buffer_len(&encoded) + buffer_len(&encoded) / 1024 + 2 * H2_HEADER_LEN))
        http2_fail(connection, H2_FAULT_NO_MEMORY);
    struct bytes rest = buffer_bytes(&encoded);
    enum frame_type type = FRAME_HEADERS;
    for (; rest.len > H2_PAYLOAD_MAX; type = FRAME_CONTINUATION, flags = 0) {
        http2_queue_frame(connection, type, flags, id, bytes_first(rest, H2_PAYLOAD_MAX));
        rest = bytes_after(rest, H2_PAYLOAD_MAX);
    }
    http2_queue_frame(connection, type, flags | FLAG_END_HEADERS, id, rest);
    buffer_free(&encoded);
}

static void note_sent(struct http2_connection *connection, struct http2_stream *stream) {
    http2_update_readiness(connection, stream);
    if (connection->handler->on_sent)
        connection->handler->on_sent(stream);
    http2_close_if_ended(connection, stream);
}

void http2_send_head(struct http2_connection *connection, struct http2_stream *stream,
                     const struct header_list *head, enum head_kind kind) {
    if (!stream->open)
        return;
    queue_block(connection, stream->id, head, kind == HEAD_WITHOUT_BODY ? FLAG_END_STREAM : 0);
    if (kind == HEAD_WITH_BODY) {
        stream->sending = MESSAGE_BODY;
    } else if (kind == HEAD_WITHOUT_BODY) {
        stream->sending = MESSAGE_ENDED;
        note_sent(connection, stream);
    }
}

size_t http2_credit(const struct http2_connection *connection, const struct http2_stream *stream) {
    return (size_t)MAX(MIN(connection->send_window, stream->send_window), 0);
}

void http2_update_readiness(struct http2_connection *connection, struct http2_stream *stream) {
    if (buffer_len(&stream->pending) == 0 || stream->send_window <= 0 || !stream->open)
        list_remove(&stream->ready_node);
    else if (!list_linked(&stream->ready_node))
        list_append(&connection->ready, &stream->ready_node);
}

static void gather_begin(struct http2_connection *connection, struct gather *gather) {
    gather->len = gather->count = 0;
    gather->room = connection->receiving || connection->fault ? 0 : connection->handler->room(connection);
}

static size_t gather_room(const struct http2_connection *connection, const struct gather *gather) {
    return gather->room - MIN(gather->room, buffer_len(&connection->output) + gather->len);
}

/* Writes the whole queue. */
static void gather_write(struct http2_connection *connection, struct gather *gather) {
    struct bytes queued = buffer_bytes(&connection->output), parts[2 * INSERTS_MAX + 1];
    size_t count = 0, offset = 0;
    for (const struct insert *insert = gather->inserts; insert < gather->inserts + gather->count; insert++) {
        parts[count++] = bytes_first(bytes_after(queued, offset), insert->offset - offset);
        parts[count++] = insert->content;
        offset = insert->offset;
    }
    if (offset < queued.len)
        parts[count++] = bytes_after(queued, offset);
    connection->unsent_frames = 0;
    connection->handler->write(connection, parts, count, !connection->fault);
    buffer_free(&connection->output);
    for (size_t i = 0; i < gather->count; i++)
        if (gather->inserts[i].pending)
            buffer_trim(gather->inserts[i].pending);
}

/* A frame takes its content either from one large view, or by copying from any number of small ones. */
static size_t next_frame_len(const struct source *source, size_t max, bool *copies) {
    size_t len = source->len > 0 ? MIN(source->views->len - source->offset, max) : 0;
    *copies = len <= COPY_MAX;
    for (const struct bytes *view = source->views + 1;
         *copies && len < MIN(source->len, max) && view->len <= COPY_MAX; view++)
        len = MIN(len + view->len, max);
    return len;
}

static struct bytes source_take(struct source *source, size_t max) {
    struct bytes taken = bytes_first(bytes_after(*source->views, source->offset), max);
    source->len -= taken.len;
    source->offset += taken.len;
    if (source->offset == source->views->len) {
        source->views++;
        source->offset = 0;
    }
    return taken;
}

static void queue_data(struct http2_connection *connection, struct http2_stream *stream,
                       struct source *source, size_t max, struct gather *gather) {
    bool copies;
    size_t len = next_frame_len(source, max, &copies);
    bool ends =
        stream->sending == MESSAGE_ENDING && len == source->len && header_list_empty(&stream->trailers);
    begin_frame(connection, FRAME_DATA, ends ? FLAG_END_STREAM : 0, stream->id, len, copies ? len : 0);
    if (connection->fault)
        return;
    if (copies) {
        for (size_t rest = source->len - len; source->len > rest;)
            append(connection, source_take(source, source->len - rest));
    } else {
        gather->inserts[gather->count++] =
            (struct insert){ buffer_len(&connection->output), source_take(source, len), source->pending };
        gather->len += len;
    }
    connection->send_window -= (int32_t)len;
    stream->send_window -= (int32_t)len;
    stream->content_sent += len;
    if (ends)
        stream->sending = MESSAGE_ENDED;
    http2_earn_frames(connection, FRAMES_PER_DATA);
}

/* Frames as much as credit, room and the gather allow, and the end of the stream if it is reached. Returns
 * whether it queued anything. */
static bool queue_content(struct http2_connection *connection, struct http2_stream *stream,
                          struct source *source, struct gather *gather) {
    size_t queued = buffer_len(&connection->output);
    while (source->len > 0 && gather->count < INSERTS_MAX && !connection->fault) {
        size_t max = MIN(MIN(http2_credit(connection, stream), gather_room(connection, gather)), CONTENT_MAX);
        if (max == 0)
            break;
        queue_data(connection, stream, source, max, gather);
    }
    if (source->len == 0 && stream->sending == MESSAGE_ENDING) {
        if (header_list_empty(&stream->trailers))
            http2_queue_frame(connection, FRAME_DATA, FLAG_END_STREAM, stream->id, (struct bytes){ 0 });
        else
            queue_block(connection, stream->id, &stream->trailers, FLAG_END_STREAM);
        stream->sending = MESSAGE_ENDED;
    }
    return buffer_len(&connection->output) > queued;
}

void http2_send_content(struct http2_connection *connection, struct http2_stream *stream,
                        const struct bytes *views, size_t count, bool last) {
    if (!stream->open || stream->sending != MESSAGE_BODY)
        return;
    struct source source = { .views = views };
    for (size_t i = 0; i < count; i++)
        source.len += views[i].len;
    if (last)
        stream->sending = MESSAGE_ENDING;
    struct gather gather;
    gather_begin(connection, &gather);
    if (!list_empty(&connection->ready)) /* the streams that have been waiting go first */
        gather.room = 0;
    bool sent = buffer_len(&stream->pending) == 0 && queue_content(connection, stream, &source, &gather);
    while (source.len > 0 && !connection->fault)
        if (!buffer_append(&stream->pending, source_take(&source, source.len)))
            http2_fail(connection, H2_FAULT_NO_MEMORY);
    if (sent)
        note_sent(connection, stream);
    else
        http2_update_readiness(connection, stream);
    if (gather.count > 0)
        gather_write(connection, &gather);
}

/* Streams take turns. The content stays where it is in the pending buffer until it has been written. */
static void gather_pending(struct http2_connection *connection, struct gather *gather) {
    while (connection->send_window > 0 && gather_room(connection, gather) > 0 &&
           gather->count < INSERTS_MAX && !connection->fault && !list_empty(&connection->ready)) {
        struct http2_stream *stream =
            CONTAINER_OF(list_pop(&connection->ready), struct http2_stream, ready_node);
        struct bytes pending = buffer_bytes(&stream->pending);
        struct source source = { .views = &pending, .len = pending.len, .pending = &stream->pending };
        size_t inserts = gather->count;
        queue_content(connection, stream, &source, gather);
        buffer_consume(&stream->pending, pending.len - source.len);
        if (gather->count == inserts)
            buffer_trim(&stream->pending);
        note_sent(connection, stream);
    }
}

/* Many large heads may have been queued at once. */
static void write_part(struct http2_connection *connection, size_t len) {
    struct bytes part = bytes_first(buffer_bytes(&connection->output), len);
    connection->handler->write(connection, &part, 1, false);
    buffer_consume(&connection->output, part.len);
}

void http2_flush(struct http2_connection *connection) {
    struct gather gather;
    for (gather_begin(connection, &gather); gather.room > 0; gather_begin(connection, &gather)) {
        if (buffer_len(&connection->output) > gather.room + WRITE_OVERRUN_MAX) {
            write_part(connection, gather.room);
            continue;
        }
        gather_pending(connection, &gather);
        if (buffer_len(&connection->output) == 0)
            break;
        gather_write(connection, &gather);
    }
    if (connection->unsent_frames >
        UNSENT_FRAMES_MAX + UNSENT_FRAMES_PER_STREAM * connection->ours.max_streams)
        http2_fail(connection, H2_FAULT_UNSENT_FRAMES);
}
