#include "common/link/framing.h"

#define READ_SIZE (256 * KIB)
#define READ_AHEAD KIB
#define BATCH_SIZE (128 * KIB)
#define LARGE_PAYLOAD (8 * KIB) /* from here on, a copy costs more than a system call */

void framing_free(struct framing *framing) {
    struct buffer *buffers[] = { &framing->wire_in, &framing->opened, &framing->wire_out };
    for (size_t i = 0; i < ARRAY_LEN(buffers); i++) {
        buffers[i]->secret = true; /* a partial frame may hold a record that no one must ever see */
        buffer_free(buffers[i]);
    }
    record_layer_wipe(&framing->layer);
}

static bool seal_front(struct framing *framing, struct buffer *queue, size_t len) {
    size_t max = record_layer_sealed_max(&framing->layer, len);
    struct writer out = writer_of(buffer_reserve(&framing->wire_out, max), max);
    struct bytes front = bytes_first(buffer_bytes(queue), len);
    if (!out.at || !record_layer_seal(&framing->layer, &front, 1, &out))
        return false;
    buffer_commit(&framing->wire_out, out.len);
    buffer_consume(queue, len);
    return true;
}

static bool is_bare(const struct framing *framing, struct frame_header header) {
    return framing->kind == FRAMING_SPLIT || (framing->kind == FRAMING_MIXED && header.bare);
}

static bool send_unsealed(struct framing *framing, struct buffer *queue, size_t payload_len) {
    if (payload_len >= LARGE_PAYLOAD) {
        framing->direct = payload_len;
        return true;
    }
    if (!buffer_append(&framing->wire_out, bytes_first(buffer_bytes(queue), payload_len)))
        return false;
    buffer_consume(queue, payload_len);
    return true;
}

/* Seals a batch of frames. A large frame ends it, so that the receiver never has to move half of the next. */
static bool pack_batch(struct framing *framing, struct buffer *queue) {
    struct reader in = reader_of(buffer_bytes(queue));
    for (;;) {
        struct frame_header header = frame_header_take(&in);
        take_bytes(&in, header.fields_len);
        if (is_bare(framing, header))
            return seal_front(framing, queue, buffer_len(queue) - in.rest.len) &&
                   send_unsealed(framing, queue, header.payload_len);
        take_bytes(&in, header.payload_len);
        size_t len = buffer_len(queue) - in.rest.len;
        if (in.overrun || in.rest.len == 0 || header.payload_len >= LARGE_PAYLOAD || len >= BATCH_SIZE)
            return !in.overrun && seal_front(framing, queue, len);
    }
}

bool framing_pack(struct framing *framing, struct buffer *queue, struct bytes parts[2]) {
    if (framing->kind == FRAMING_PLAIN)
        framing->direct = buffer_len(queue);
    while (framing->direct == 0 && buffer_len(queue) > 0 && buffer_len(&framing->wire_out) < BATCH_SIZE)
        if (!pack_batch(framing, queue))
            return false;
    parts[0] = buffer_bytes(&framing->wire_out);
    parts[1] = bytes_first(buffer_bytes(queue), framing->direct);
    return true;
}

void framing_sent(struct framing *framing, struct buffer *queue, size_t len) {
    size_t sealed = MIN(len, buffer_len(&framing->wire_out));
    buffer_consume(&framing->wire_out, sealed);
    buffer_consume(queue, len - sealed);
    framing->direct -= len - sealed;
}

/* How much is missing of a large frame that stands in wire_in, or 0. */
static size_t missing_of_large_frame(const struct framing *framing) {
    bool plain = framing->kind == FRAMING_PLAIN;
    struct reader in = reader_of(buffer_bytes(plain ? &framing->wire_in : &framing->opened));
    struct frame_header header = frame_header_take(&in);
    if (!plain && !is_bare(framing, header))
        return 0;
    size_t whole = header.payload_len + (plain ? FRAME_HEADER_LEN + header.fields_len : 0);
    size_t have = buffer_len(&framing->wire_in);
    return frame_header_valid(header) && header.payload_len >= LARGE_PAYLOAD && whole > have ? whole - have
                                                                                             : 0;
}

uint8_t *framing_room(struct framing *framing, size_t *len) {
    /* A read stops just behind a large frame, so that little of the next one has to be moved. That little
     * holds its header, and so one more read can take all the rest of it. */
    size_t missing = missing_of_large_frame(framing);
    *len = missing > 0 ? missing + READ_AHEAD : READ_SIZE;
    return buffer_reserve(&framing->wire_in, *len);
}

static enum unpack_result bad_input(struct framing *framing, const char *reason) {
    framing->fault = (struct tls_fault){ ALERT_DECODE_ERROR, reason };
    return UNPACK_BAD;
}

static enum unpack_result open_record(struct framing *framing) {
    struct bytes wire = buffer_bytes(&framing->wire_in);
    struct record record;
    enum record_framing found = record_take(&wire, &record);
    if (found != RECORD_WHOLE)
        return found == RECORD_PARTIAL ? UNPACK_NEED_MORE
                                       : bad_input(framing, "it sent something that is not TLS");
    struct writer out = writer_of(buffer_reserve(&framing->opened, record.whole.len), record.whole.len);
    if (!out.at)
        return bad_input(framing, "out of memory");
    static const enum unpack_result results[] = { [OPENED] = UNPACKED,
                                                  [OPENED_CLOSE] = UNPACK_CLOSED,
                                                  [OPENED_ALERT] = UNPACK_ALERT,
                                                  [OPENED_INVALID] = UNPACK_BAD };
    enum open_result result = record_layer_open(&framing->layer, &record, &out, &framing->fault);
    buffer_commit(&framing->opened, out.len);
    buffer_consume(&framing->wire_in, record.whole.len);
    return results[result];
}

static enum unpack_result take_whole(struct framing *framing, const struct buffer *from, size_t *taken,
                                     struct frame *frame) {
    struct bytes rest = buffer_bytes(from);
    enum frame_framing found = frame_take(&rest, frame);
    if (found != FRAME_WHOLE)
        return found == FRAME_PARTIAL ? UNPACK_NEED_MORE
                                      : bad_input(framing, "it sent a frame that is too long");
    *taken = buffer_len(from) - rest.len;
    return UNPACKED;
}

static enum unpack_result take_split(struct framing *framing, struct frame *frame) {
    struct reader in = reader_of(buffer_bytes(&framing->opened));
    struct frame_header header = frame_header_take(&in);
    if (in.overrun || !frame_header_valid(header) || in.rest.len != header.fields_len)
        return bad_input(framing, "it sent a malformed frame");
    if (buffer_len(&framing->wire_in) < header.payload_len)
        return UNPACK_NEED_MORE;
    *frame =
        (struct frame){ header.type, in.rest,
                        bytes_first(buffer_bytes(&framing->wire_in), header.payload_len), header.in_ring };
    framing->taken_opened = buffer_len(&framing->opened);
    framing->taken_wire = header.payload_len;
    return UNPACKED;
}

enum unpack_result framing_unpack(struct framing *framing, struct frame *frame) {
    buffer_consume(&framing->wire_in, framing->taken_wire);
    buffer_consume(&framing->opened, framing->taken_opened);
    framing->taken_wire = framing->taken_opened = 0;
    if (framing->kind == FRAMING_PLAIN)
        return take_whole(framing, &framing->wire_in, &framing->taken_wire, frame);
    for (;;) {
        struct reader in = reader_of(buffer_bytes(&framing->opened));
        struct frame_header header = frame_header_take(&in);
        /* In a mixed batch, the fields of a bare frame may go on in the next record. */
        bool has_fields = !in.overrun && in.rest.len >= header.fields_len;
        if (is_bare(framing, header) &&
            (framing->kind == FRAMING_SPLIT ? buffer_len(&framing->opened) > 0 : has_fields))
            return take_split(framing, frame);
        enum unpack_result result = take_whole(framing, &framing->opened, &framing->taken_opened, frame);
        if (result != UNPACK_NEED_MORE)
            return result;
        result = open_record(framing);
        if (result != UNPACKED)
            return result;
    }
}
