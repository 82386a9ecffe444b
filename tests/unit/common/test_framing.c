#include "tests/unit/support/unit.h"

#include "tests/unit/support/framing_pair.h"

#define EACH_KIND(kind) for (enum framing_kind kind = FRAMING_SEALED; kind <= FRAMING_MIXED; kind++)

static uint8_t noise[FRAME_PAYLOAD_MAX];
static struct buffer frames, wire, got;

static int clear(void **state UNUSED) {
    buffer_free(&frames);
    buffer_free(&wire);
    buffer_free(&got);
    return 0;
}

static void add(size_t fields_len, size_t payload_len) {
    frame_append(&frames, &(struct frame){ 48 + fields_len % 2, bytes_of(noise + 7, fields_len),
                                           .payload = bytes_of(noise, payload_len), false });
}

static void send_frames(enum framing_kind kind, size_t step, bool update_key) {
    struct framing sender = framing_end(kind, TLS_CLIENT);
    struct buffer queue = { 0 };
    sender.layer.cursor.update_owed = update_key;
    assert_true(buffer_append(&queue, buffer_bytes(&frames)));
    framing_send_all(&sender, &queue, step, &wire);
    assert_int_equal(buffer_len(&queue), 0);
    buffer_free(&queue);
    framing_free(&sender);
}

static enum unpack_result receive(enum framing_kind kind, size_t split, size_t step) {
    struct framing receiver = framing_end(kind, TLS_SERVER);
    buffer_free(&got);
    enum unpack_result result = framing_receive_all(&receiver, bytes_first(buffer_bytes(&wire), split), &got);
    for (size_t at = split; at < buffer_len(&wire) && result == UNPACK_NEED_MORE; at += step)
        result =
            framing_receive_all(&receiver, bytes_first(bytes_after(buffer_bytes(&wire), at), step), &got);
    framing_free(&receiver);
    return result;
}

static void carries_frames_split_at_every_offset(void **state UNUSED) {
    EACH_KIND(kind) {
        add(0, 0);
        add(8, 100);
        add(9, 8192); /* large enough to be sent from where it lies */
        add(30, 0);
        send_frames(kind, SIZE_MAX, true);
        for (size_t split = 0; split <= buffer_len(&wire); split++)
            if (receive(kind, split, MIB) != UNPACK_NEED_MORE ||
                !bytes_equal(buffer_bytes(&got), buffer_bytes(&frames)))
                fail_msg("framing %d, split at %zu", kind, split);
        clear(NULL);
    }
}

static void carries_the_largest_frames_through_short_writes_and_reads(void **state UNUSED) {
    static const size_t steps[] = { 13, 4099, 300000 };
    EACH_KIND(kind) {
        for (size_t i = 0; i < ARRAY_LEN(steps); i++) {
            add(FRAME_FIELDS_MAX, FRAME_PAYLOAD_MAX);
            add(2, 8000);
            add(FRAME_FIELDS_MAX - 1, FRAME_PAYLOAD_MAX); /* its fields cross the end of a record */
            for (size_t small = 0; small < 40; small++)
                add(small, 8191);
            send_frames(kind, steps[i], false);
            assert_int_equal(receive(kind, 0, steps[i]), UNPACK_NEED_MORE);
            assert_true(bytes_equal(buffer_bytes(&got), buffer_bytes(&frames)));
            clear(NULL);
        }
    }
}

static void hides_and_guards_all_but_a_bare_payload(void **state UNUSED) {
    enum { LEN = 32 };
    static const struct {
        enum framing_kind kind;
        uint8_t type;
        bool bare;
    } rows[] = { { FRAMING_SEALED, 49, false },
                 { FRAMING_SPLIT, 48, true },
                 { FRAMING_MIXED, 48, false },
                 { FRAMING_MIXED, 49, true } };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        enum framing_kind kind = rows[i].kind;
        frame_append(&frames, &(struct frame){ rows[i].type, bytes_of(noise, LEN),
                                               .payload = bytes_of(noise + LEN, LEN), false });
        send_frames(kind, SIZE_MAX, false);
        assert_null(memmem(wire.data, wire.end, noise, LEN));
        assert_int_equal(memmem(wire.data, wire.end, noise + LEN, LEN) != NULL, rows[i].bare);
        for (size_t at = 0; at < wire.end - (rows[i].bare ? LEN : 0); at++) {
            wire.data[at] ^= 1;
            receive(kind, 0, MIB);
            assert_int_equal(buffer_len(&got), 0);
            wire.data[at] ^= 1;
        }
        clear(NULL);
    }
}

static void refuses_a_bad_header_before_its_body(void **state UNUSED) {
    const struct {
        const char *name;
        struct bytes plaintext;
        bool only_if_split;
    } rows[] = {
        { "fields too long", BYTES_LITERAL("\x31\0\x3e\x81\0\0\0\0"), false },
        { "payload too long", BYTES_LITERAL("\x31\0\0\0\0\x10\0\1"), false },
        { "half a header", BYTES_LITERAL("\x31\0\0"), true },
        { "fields cut short", BYTES_LITERAL("\x31\0\0\2\0\0\0\0a"), true },
        { "more than the fields", BYTES_LITERAL("\x31\0\0\0\0\0\0\0a"), true },
    };
    EACH_KIND(kind) {
        for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
            struct framing sender = framing_end(kind, TLS_CLIENT);
            struct writer out = writer_of(buffer_reserve(&wire, KIB), KIB);
            if (kind == FRAMING_PLAIN)
                put_bytes(&out, rows[i].plaintext);
            else
                assert_true(record_layer_seal(&sender.layer, &rows[i].plaintext, 1, &out));
            buffer_commit(&wire, out.len);
            if ((receive(kind, 0, MIB) == UNPACK_BAD) != (kind == FRAMING_SPLIT || !rows[i].only_if_split))
                fail_msg("framing %d: %s", kind, rows[i].name);
            clear(NULL);
        }
    }
}

int main(void) {
    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = (uint8_t)(i * i >> 3 ^ i);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(carries_frames_split_at_every_offset),
        cmocka_unit_test(carries_the_largest_frames_through_short_writes_and_reads),
        cmocka_unit_test(hides_and_guards_all_but_a_bare_payload),
        cmocka_unit_test(refuses_a_bad_header_before_its_body),
    };
    return cmocka_run_group_tests(tests, NULL, clear);
}
