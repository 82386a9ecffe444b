#include "dagent/http2/frame_reader.h"

#include "common/base/varint.h"

enum { EMPTY_CONTINUATIONS_MAX = 8, PREFACE_LEN = sizeof CLIENT_PREFACE - 1, PRIORITY_LEN = 5 };

struct step { /* one call of frame_reader_next */
    struct frame_reader *reader;
    struct bytes *in;
    size_t block_max;
    enum http2_fault fault;
};

static bool fail(struct step *step, enum http2_fault fault) {
    step->fault = fault;
    return false;
}

static struct bytes take_input(struct step *step, size_t max) {
    struct bytes taken = bytes_first(*step->in, max);
    *step->in = bytes_after(*step->in, taken.len);
    return taken;
}

/* Shows the first `len` bytes of the current frame. If they have not all arrived, it keeps those that have.
 */
static bool peek(struct step *step, size_t len, struct reader *view) {
    struct buffer *partial = &step->reader->partial;
    if (buffer_len(partial) == 0 && step->in->len >= len) {
        *view = reader_of(bytes_first(*step->in, len));
        return true;
    }
    if (!buffer_append(partial, take_input(step, len - MIN(len, buffer_len(partial)))))
        return fail(step, H2_FAULT_NO_MEMORY);
    *view = reader_of(bytes_first(buffer_bytes(partial), len));
    return view->rest.len == len;
}

/* Drops what peek has shown. The bytes stay in place until the next peek. */
static void advance(struct step *step, size_t len) {
    if (buffer_len(&step->reader->partial) > 0)
        buffer_consume(&step->reader->partial, len);
    else
        take_input(step, len);
}

static void read_preface(struct step *step) {
    struct frame_reader *reader = step->reader;
    struct bytes expected = bytes_after(BYTES_LITERAL(CLIENT_PREFACE), PREFACE_LEN - reader->preface_left);
    struct bytes got = take_input(step, expected.len);
    reader->preface_left -= (uint8_t)got.len;
    if (!bytes_equal(got, bytes_first(expected, got.len)))
        step->fault = H2_FAULT_PREFACE;
}

static bool read_content(struct step *step, struct http2_frame *frame) {
    struct frame_reader *reader = step->reader;
    frame->type = FRAME_DATA;
    frame->flags = reader->flags;
    frame->stream_id = reader->stream_id;
    frame->payload = take_input(step, reader->content_left);
    reader->content_left -= (uint32_t)frame->payload.len;
    frame->last = reader->content_left == 0;
    return true;
}

static bool begin_data(struct step *step, struct http2_frame *frame) { /* RFC 9113, 6.1 */
    struct frame_reader *reader = step->reader;
    size_t prefix_len = frame->flags & FLAG_PADDED ? 1 : 0;
    struct reader view;
    if (frame->length < prefix_len)
        return fail(step, H2_FAULT_FRAME_SIZE);
    if (!peek(step, H2_HEADER_LEN + prefix_len, &view))
        return false;
    take_bytes(&view, H2_HEADER_LEN);
    size_t padding = take_number(&view, prefix_len);
    if (padding > frame->length - prefix_len)
        return fail(step, H2_FAULT_PADDING);
    advance(step, H2_HEADER_LEN + prefix_len);
    reader->stream_id = frame->stream_id;
    reader->flags = frame->flags;
    reader->padding_left = (uint8_t)padding;
    reader->content_left = frame->content_len = (uint32_t)(frame->length - prefix_len - padding);
    frame->first = true;
    return read_content(step, frame);
}

static bool add_fragment(struct step *step, struct http2_frame *frame) {
    struct frame_reader *reader = step->reader;
    if (buffer_len(&reader->block) + frame->payload.len > step->block_max)
        return fail(step, H2_FAULT_HEADER_BLOCK);
    if (!buffer_append(&reader->block, frame->payload))
        return fail(step, H2_FAULT_NO_MEMORY);
    reader->in_block = !(frame->flags & FLAG_END_HEADERS);
    if (reader->in_block)
        return false;
    frame->type = FRAME_HEADERS;
    frame->flags = reader->flags;
    frame->payload = buffer_bytes(&reader->block);
    buffer_consume(&reader->block, frame->payload.len);
    return true;
}

static bool begin_block(struct step *step, struct http2_frame *frame) { /* RFC 9113, 6.2 */
    struct frame_reader *reader = step->reader;
    struct reader in = reader_of(frame->payload);
    size_t padding = frame->flags & FLAG_PADDED ? take_u8(&in) : 0;
    struct reader priority = reader_of(take_bytes(&in, frame->flags & FLAG_PRIORITY ? PRIORITY_LEN : 0));
    if (in.overrun)
        return fail(step, H2_FAULT_FRAME_SIZE);
    if (padding > in.rest.len)
        return fail(step, H2_FAULT_PADDING);
    if (take_u31(&priority) == frame->stream_id) /* stream 0, or one that depends on itself */
        return fail(step, H2_FAULT_STREAM_ID);
    frame->payload = bytes_first(in.rest, in.rest.len - padding);
    if (frame->flags & FLAG_END_HEADERS)
        return true;
    reader->stream_id = frame->stream_id;
    reader->flags = frame->flags;
    reader->empty_continuations = 0;
    return add_fragment(step, frame);
}

/* The block's size bounds the frames that add to it, so only empty ones need a limit of their own. */
static bool continue_block(struct step *step, struct http2_frame *frame) {
    if (frame->payload.len == 0 && !(frame->flags & FLAG_END_HEADERS) &&
        ++step->reader->empty_continuations >= EMPTY_CONTINUATIONS_MAX)
        return fail(step, H2_FAULT_CONTINUATIONS);
    return add_fragment(step, frame);
}

static bool read_frame(struct step *step, struct http2_frame *frame) {
    const struct frame_reader *reader = step->reader;
    struct reader view;
    if (!peek(step, H2_HEADER_LEN, &view))
        return false;
    frame->length = (uint32_t)take_number(&view, 3);
    frame->type = take_u8(&view);
    frame->flags = take_u8(&view);
    frame->stream_id = take_u31(&view);
    if (frame->length > H2_PAYLOAD_MAX)
        return fail(step, H2_FAULT_FRAME_SIZE);
    if (reader->in_block != (frame->type == FRAME_CONTINUATION) || /* RFC 9113, 4.3 */
        (reader->in_block && frame->stream_id != reader->stream_id))
        return fail(step, H2_FAULT_FRAME_ORDER);
    if (frame->type == FRAME_DATA)
        return begin_data(step, frame);
    if (!peek(step, H2_HEADER_LEN + frame->length, &view))
        return false;
    advance(step, H2_HEADER_LEN + frame->length);
    frame->payload = bytes_after(view.rest, H2_HEADER_LEN);
    if (frame->type == FRAME_HEADERS)
        return begin_block(step, frame);
    return frame->type == FRAME_CONTINUATION ? continue_block(step, frame) : true;
}

bool frame_reader_next(struct frame_reader *reader, struct bytes *in, size_t block_max,
                       struct http2_frame *frame, enum http2_fault *fault) {
    struct step step = { reader, in, block_max, H2_FAULT_NONE };
    while (in->len > 0 && step.fault == H2_FAULT_NONE) {
        frame->first = false;
        if (reader->preface_left > 0)
            read_preface(&step);
        else if (reader->content_left > 0)
            return read_content(&step, frame);
        else if (reader->padding_left > 0)
            reader->padding_left -= (uint8_t)take_input(&step, reader->padding_left).len;
        else if (read_frame(&step, frame))
            return true;
    }
    buffer_trim(&reader->partial);
    buffer_trim(&reader->block);
    *fault = step.fault;
    return false;
}

bool frame_reader_in_block(const struct frame_reader *reader) {
    struct bytes partial = buffer_bytes(&reader->partial);
    return reader->in_block || (partial.len > 3 && partial.at[3] == FRAME_HEADERS);
}

void frame_reader_free(struct frame_reader *reader) {
    buffer_free(&reader->partial);
    buffer_free(&reader->block);
}

void frame_reader_save(const struct frame_reader *reader, struct writer *out) {
    put_varint(out, reader->preface_left);
    put_varint(out, reader->stream_id);
    put_varint(out, reader->flags);
    put_varint(out, reader->content_left);
    put_varint(out, reader->padding_left);
    put_varint(out, reader->in_block);
    put_varint(out, reader->empty_continuations);
    put_counted(out, buffer_bytes(&reader->partial));
    put_counted(out, buffer_bytes(&reader->block));
}

bool frame_reader_load(struct frame_reader *reader, struct reader *in) {
    reader->preface_left = (uint8_t)take_varint(in, PREFACE_LEN);
    reader->stream_id = (uint32_t)take_varint(in, STREAM_ID_MAX);
    reader->flags = (uint8_t)take_varint(in, UINT8_MAX);
    reader->content_left = (uint32_t)take_varint(in, H2_PAYLOAD_MAX);
    reader->padding_left = (uint8_t)take_varint(in, UINT8_MAX);
    reader->in_block = take_varint(in, 1);
    reader->empty_continuations = (uint8_t)take_varint(in, EMPTY_CONTINUATIONS_MAX);
    return buffer_append(&reader->partial, take_counted(in, H2_HEADER_LEN + H2_PAYLOAD_MAX)) &&
           buffer_append(&reader->block, take_counted(in, SIZE_MAX)) && !in->overrun;
}
