#include "dagent/http2/framer.h"

enum {
    FRAME_HEADER_LEN = 9,
    DATA_MAX = 16 * 1024 - FRAME_HEADER_LEN, /* a full frame fills one TLS record */
    LEND_MIN = 8 * 1024,                     /* below this, a copy costs less than a write of its own */
    GATHER_PARTS = 64,
    GATHER_TEXT = 8 * 1024,
    SENT_BLOCK_MAX = 512 * 1024, /* above anything that max_header_size lets in */
};

struct gather {
    size_t room;
    size_t count, text_len, outbox_count;
    struct bytes parts[GATHER_PARTS];
    struct outbox *outboxes[GATHER_PARTS]; /* that parts point into */
    uint8_t text[GATHER_TEXT];             /* copies of what nghttp2 lends only until its next call */
};

static void gather_write(struct framer *framer) {
    struct gather *gather = framer->gather;
    if (gather->count > 0)
        framer->sink->write(framer, gather->parts, gather->count);
    for (size_t i = 0; i < gather->outbox_count; i++)
        buffer_trim(&gather->outboxes[i]->kept);
    gather->count = gather->text_len = gather->outbox_count = 0;
}

static void gather_view(struct gather *gather, struct bytes view) {
    struct bytes *previous = gather->count > 0 ? &gather->parts[gather->count - 1] : NULL;
    gather->room -= MIN(view.len, gather->room);
    if (previous && previous->at + previous->len == view.at)
        previous->len += view.len;
    else if (view.len > 0)
        gather->parts[gather->count++] = view;
}

/* It leaves parts free for the two views of a DATA frame. */
static void gather_frame(struct framer *framer, struct bytes frame) {
    struct gather *gather = framer->gather;
    if (gather->count + 3 > GATHER_PARTS || frame.len > GATHER_TEXT - gather->text_len)
        gather_write(framer);
    if (frame.len > GATHER_TEXT) {
        gather_view(gather, frame);
        gather_write(framer);
        return;
    }
    bytes_copy(gather->text + gather->text_len, frame);
    gather_view(gather, bytes_of(gather->text + gather->text_len, frame.len));
    gather->text_len += frame.len;
}

static int on_send_data(nghttp2_session *session UNUSED, nghttp2_frame *frame UNUSED, const uint8_t *header,
                        size_t len, nghttp2_data_source *source, void *user_data) {
    struct framer *framer = user_data;
    struct gather *gather = framer->gather;
    struct outbox *outbox = source->ptr;
    gather_frame(framer, bytes_of(header, FRAME_HEADER_LEN));
    struct bytes kept = bytes_first(buffer_bytes(&outbox->kept), len);
    struct bytes lent = bytes_first(outbox->lent, len - kept.len);
    gather_view(gather, kept);
    gather_view(gather, lent);
    buffer_consume(&outbox->kept, kept.len); /* the bytes stay where they are until gather_write */
    outbox->lent = bytes_after(outbox->lent, lent.len);
    if (kept.len > 0 && gather->outbox_count < GATHER_PARTS)
        gather->outboxes[gather->outbox_count++] = outbox;
    framer->sink->on_taken(framer, outbox);
    return gather->room > 0 ? 0 : NGHTTP2_ERR_PAUSE;
}

static bool outbox_submit_trailers(nghttp2_session *session, const struct outbox *outbox) {
    LOCAL_PAIRS(pairs);
    pairs_of_block(&pairs, &outbox->trailers);
    return !pairs.failed && nghttp2_submit_trailer(session, outbox->stream_id, pairs.items, pairs.count) == 0;
}

static ssize_t outbox_read(nghttp2_session *session, int32_t stream_id UNUSED, uint8_t *room UNUSED,
                           size_t max, uint32_t *flags, nghttp2_data_source *source, void *user_data UNUSED) {
    struct outbox *outbox = source->ptr;
    size_t len = MIN(outbox_len(outbox), MIN(max, DATA_MAX));
    if (len == 0 && !outbox->last) {
        outbox->deferred = true;
        return NGHTTP2_ERR_DEFERRED;
    }
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    if (!outbox->last || len < outbox_len(outbox))
        return (ssize_t)len;
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (buffer_len(&outbox->trailers.text) == 0)
        return (ssize_t)len;
    *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return outbox_submit_trailers(session, outbox) ? (ssize_t)len : NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

nghttp2_data_provider outbox_provider(struct outbox *outbox) {
    return (nghttp2_data_provider){ .source.ptr = outbox, .read_callback = outbox_read };
}

void outbox_free(struct outbox *outbox) {
    buffer_free(&outbox->kept);
    block_free(&outbox->trailers);
}

static void gather_frames(struct framer *framer) {
    while (framer->gather->room > 0 && !framer->failed) {
        const uint8_t *frame;
        ssize_t len = nghttp2_session_mem_send(framer->session, &frame);
        framer->failed = framer->failed || len < 0;
        if (len <= 0)
            return;
        gather_frame(framer, bytes_of(frame, (size_t)len));
    }
}

/* It ends with nothing left to send, or with the sink saying 0, which obliges it to call back. */
void framer_flush(struct framer *framer) {
    struct gather gather;
    gather.room = gather.count = gather.text_len = gather.outbox_count = 0;
    framer->gather = &gather;
    while (gather.room == 0 && !framer->failed && (gather.room = framer->sink->room(framer)) > 0) {
        gather_frames(framer);
        gather_write(framer);
    }
    framer->gather = NULL;
}

void framer_recheck_room(struct framer *framer) {
    framer->gather->room = 0;
}

static void framer_wake(struct framer *framer, struct outbox *outbox) {
    if (outbox->deferred)
        framer_check(framer, nghttp2_session_resume_data(framer->session, outbox->stream_id));
    outbox->deferred = false;
}

static bool outbox_keep_trailers(struct outbox *outbox, const struct fields *trailers) {
    LOCAL_PAIRS(pairs);
    pairs_of_trailers(&pairs, trailers);
    return block_add_pairs(&outbox->trailers, &pairs);
}

bool framer_queue(struct framer *framer, struct outbox *outbox, const struct body *body) {
    if (body->trailers && !outbox_keep_trailers(outbox, body->trailers))
        return false;
    for (size_t i = 0; i < body->count; i++) {
        struct bytes rest = body->views[i];
        if (framer && rest.len >= LEND_MIN) {
            outbox->last = body->last && i + 1 == body->count;
            outbox->lent = rest;
            framer_wake(framer, outbox);
            framer_flush(framer);
            rest = outbox->lent;
            outbox->lent = (struct bytes){ 0 };
            outbox->last = false; /* until the rest is safely kept, the body must not seem to end here */
        }
        if (!buffer_append(&outbox->kept, rest))
            return false;
    }
    outbox->last = body->last;
    if (framer)
        framer_wake(framer, outbox);
    return true;
}

bool framer_finished(const struct framer *framer) {
    return !nghttp2_session_want_read(framer->session) && !nghttp2_session_want_write(framer->session);
}

static bool framer_make_session(struct framer *framer, bool is_server,
                                void (*install)(nghttp2_session_callbacks *)) {
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    nghttp2_session *session = NULL;
    if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0) {
        install(callbacks);
        nghttp2_session_callbacks_set_send_data_callback(callbacks, on_send_data);
        nghttp2_option_set_no_auto_window_update(options, 1);
        nghttp2_option_set_no_closed_streams(options, 1);
        nghttp2_option_set_max_send_header_block_length(options, SENT_BLOCK_MAX);
        /* Until a server has stated its limit, a second request might be refused, and could not be repeated.
         */
        if (!is_server)
            nghttp2_option_set_peer_max_concurrent_streams(options, 1);
        if ((is_server ? nghttp2_session_server_new2(&session, callbacks, framer, options)
                       : nghttp2_session_client_new2(&session, callbacks, framer, options)) == 0)
            framer->session = session;
    }
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);
    return framer->session != NULL;
}

bool framer_open(struct framer *framer, bool is_server, void (*install)(nghttp2_session_callbacks *),
                 const nghttp2_settings_entry *settings, size_t count, int32_t connection_window) {
    return framer_make_session(framer, is_server, install) &&
           nghttp2_submit_settings(framer->session, NGHTTP2_FLAG_NONE, settings, count) == 0 &&
           nghttp2_session_set_local_window_size(framer->session, NGHTTP2_FLAG_NONE, 0, connection_window) ==
               0;
}

void framer_close(struct framer *framer) {
    nghttp2_session_del(framer->session);
    framer->session = NULL;
}
