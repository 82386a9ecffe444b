/* A link's three framings. The first byte picks the framing, and whether the rest is the wire itself, an
 * authenticated peer's plaintext, or frames that must come through unchanged. The second sets the reads'
 * size. */
#include "tests/unit/support/framing_pair.h"

static void seal_pieces(struct framing *sender, struct reader *in, struct buffer *wire) {
    while (in->rest.len > 0 && !in->overrun) {
        uint8_t control = take_u8(in);
        struct bytes piece = take_bytes(in, MIN(in->rest.len, control & 0x7fU));
        struct writer out = writer_of(buffer_reserve(wire, KIB), KIB);
        if (control & 0x80)
            put_bytes(&out, piece);
        else if (!record_layer_seal(&sender->layer, &piece, 1, &out))
            abort();
        buffer_commit(wire, out.len);
    }
}

static void make_frames(struct reader *in, struct buffer *frames) {
    static const uint8_t zeroes[UINT16_MAX];
    while (in->rest.len > 0 && buffer_len(frames) < MIB / 4) {
        struct frame frame = { .type = take_u8(in) };
        frame.payload = bytes_of(zeroes, take_u16(in));
        frame.fields = take_bytes(in, take_u8(in));
        if (in->overrun)
            return;
        frame_append(frames, &frame);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct reader in = reader_of(bytes_of(data, size));
    uint8_t mode = take_u8(&in);
    size_t step = 1 + take_u8(&in);
    struct framing sender = framing_end(mode % 4, TLS_CLIENT), receiver = framing_end(mode % 4, TLS_SERVER);
    struct buffer frames = { 0 }, queue = { 0 }, wire = { 0 }, got = { 0 };
    bool honest = mode / 4 % 3 == 2;
    if (honest) {
        make_frames(&in, &frames);
        step *= 97;
        if (buffer_append(&queue, buffer_bytes(&frames)))
            framing_send_all(&sender, &queue, step, &wire);
    } else if (mode / 4 % 3 == 1) {
        seal_pieces(&sender, &in, &wire);
    } else if (!buffer_append(&wire, in.rest)) {
        abort();
    }
    enum unpack_result result = UNPACK_NEED_MORE;
    for (struct bytes rest = buffer_bytes(&wire); rest.len > 0 && result == UNPACK_NEED_MORE;
         rest = bytes_after(rest, step))
        result = framing_receive_all(&receiver, bytes_first(rest, step), &got);
    if (honest && !bytes_equal(buffer_bytes(&got), buffer_bytes(&frames)))
        abort();
    framing_free(&sender);
    framing_free(&receiver);
    buffer_free(&frames);
    buffer_free(&queue);
    buffer_free(&wire);
    buffer_free(&got);
    return 0;
}
