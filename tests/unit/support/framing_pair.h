/* The two ends of a link's framing under made-up secrets, with no socket between them. */
#pragma once

#include "common/link/framing.h"
#include "tests/unit/support/forge.h"

static inline struct framing framing_end(enum framing_kind kind, enum tls_side side) {
    struct framing framing = { .kind = kind };
    struct tls_secrets secrets = forge_secrets(0x1301, RECORD_PLAINTEXT_MAX);
    if (!record_layer_init(&framing.layer, &secrets, side, &(struct tls_cursor){ .update_owed = false }))
        abort();
    return framing;
}

/* Empties the queue onto the wire, through a socket that takes `step` bytes at a time. */
static inline void framing_send_all(struct framing *framing, struct buffer *queue, size_t step,
                                    struct buffer *wire) {
    for (;;) {
        struct bytes parts[2];
        if (!framing_pack(framing, queue, parts))
            abort();
        parts[0] = bytes_first(parts[0], step);
        parts[1] = bytes_first(parts[1], step - parts[0].len);
        if (parts[0].len + parts[1].len == 0)
            return;
        if (!buffer_append(wire, parts[0]) || !buffer_append(wire, parts[1]))
            abort();
        framing_sent(framing, queue, parts[0].len + parts[1].len);
    }
}

/* A frame of odd type with a payload is marked as bare, which only a mixed link heeds. */
static inline void frame_append(struct buffer *frames, const struct frame *frame) {
    uint8_t header[FRAME_HEADER_LEN];
    struct writer out = writer_of(header, sizeof header);
    frame_header_put(&out, (struct frame_header){ frame->type, frame->fields.len, frame->payload.len, false,
                                                  frame->type % 2 && frame->payload.len > 0 });
    if (!buffer_append(frames, bytes_of(header, sizeof header)) || !buffer_append(frames, frame->fields) ||
        !buffer_append(frames, frame->payload))
        abort();
}

/* Reads the wire as a link does, and appends the frames that come out. */
static inline enum unpack_result framing_receive_all(struct framing *framing, struct bytes wire,
                                                     struct buffer *frames) {
    enum unpack_result result = UNPACK_NEED_MORE;
    while (wire.len > 0 && result == UNPACK_NEED_MORE) {
        size_t len;
        uint8_t *room = framing_room(framing, &len);
        if (!room || len == 0)
            abort();
        bytes_copy(room, bytes_first(wire, len));
        buffer_commit(&framing->wire_in, MIN(len, wire.len));
        wire = bytes_after(wire, len);
        for (struct frame frame; (result = framing_unpack(framing, &frame)) == UNPACKED;)
            frame_append(frames, &frame);
    }
    return result;
}
