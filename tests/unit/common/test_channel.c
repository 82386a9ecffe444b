/* Who may say what to whom, and the bounds of a channel's queue. */
#include "tests/unit/support/unit.h"

#include "common/base/log.h"
#include "tests/unit/support/stub_channel.h"

/* Written out apart from the table of messages, so that widening a role there takes a second thought here.
 * Each role is its first letter. */
static const struct {
    const char *senders, *receivers;
} allowed[UINT8_MAX + 1] = {
    [MSG_HELLO] = { "ghdoa", "ghdoa" },
    [MSG_HEARTBEAT] = { "ghdoa", "ghdoa" },
    [MSG_LEDGER] = { "ghdo", "ghda" },
    [MSG_COMMAND] = { "o", "ghd" },
    [MSG_REPLY] = { "ghd", "o" },
    [MSG_NODE_ROLE] = { "g", "hd" },
    [MSG_HANDSHAKE_BEGIN] = { "g", "h" },
    [MSG_HANDSHAKE_UP] = { "g", "h" },
    [MSG_HANDSHAKE_ABORT] = { "g", "h" },
    [MSG_HANDSHAKE_DOWN] = { "h", "g" },
    [MSG_HANDSHAKE_DONE] = { "h", "g" },
    [MSG_HANDSHAKE_FAILED] = { "h", "g" },
    [MSG_TICKET_KEY] = { "h", "h" },
    [MSG_SESSION] = { "h", "d" },
    [MSG_PUSHES_MISSED] = { "h", "d" },
    [MSG_RELEASE] = { "g", "d" },
    [MSG_RENEW] = { "g", "d" },
    [MSG_COPY_REQUEST] = { "d", "d" },
    [MSG_COPY_ENTRY] = { "d", "d" },
    [MSG_COPY_END] = { "d", "d" },
    [MSG_ATTACH] = { "g", "d" },
    [MSG_RECORDS_UP] = { "g", "d" },
    [MSG_REQUEST] = { "g", "d" },
    [MSG_CREDIT] = { "gd", "gd" },
    [MSG_RECORDS_DOWN] = { "d", "g" },
    [MSG_ANSWER] = { "d", "g" },
    [MSG_CHECKPOINT] = { "d", "g" },
    [MSG_KEY_CONFIRMED] = { "g", "d" },
    [MSG_BULK_ORDER] = { "gd", "gd" },
    [MSG_BULK_BATCH] = { "gd", "gd" },
    [MSG_BULK_WAIT] = { "gd", "gd" },
    [MSG_REVOKE_CREDIT] = { "gd", "gd" },
    [MSG_REATTACH] = { "g", "d" },
    [MSG_REATTACHED] = { "d", "g" },
    [MSG_REATTACH_END] = { "g", "d" },
    [MSG_ACME_REQUEST] = { "h", "a" },
    [MSG_ACME_CERTIFICATE] = { "a", "h" },
    [MSG_ACME_STATE] = { "a", "h" },
    [MSG_CHALLENGE] = { "a", "gh" },
    [MSG_CHALLENGE_READY] = { "gh", "a" },
    [MSG_STAPLE_REQUEST] = { "h", "a" },
    [MSG_STAPLE] = { "a", "h" },
    [MSG_RENEWAL] = { "ghda", "ghda" },
    [MSG_SUMMARY_REQUEST] = { "g", "ghd" },
    [MSG_SUMMARY] = { "ghd", "g" },
};

static bool among(const char *letters, enum role role) {
    return letters && strchr(letters, role_name(role)[0]);
}

static struct channel channel_to(enum role role) {
    return (struct channel){ .peer.role = role, .wake = stub_stay_asleep };
}

static void admits_by_role_and_skips_what_it_does_not_know(void **state UNUSED) {
    for (unsigned type = 0; type <= UINT8_MAX; type++) {
        for (enum role from = 0; from < ROLE_COUNT; from++) {
            for (enum role to = 0; to < ROLE_COUNT; to++) {
                struct channel channel = channel_to(from);
                bool want = among(allowed[type].senders, from) && among(allowed[type].receivers, to);
                if (channel_admit(&channel, to, &(struct frame){ .type = (uint8_t)type }) != want ||
                    (channel.failure != NULL) != (allowed[type].senders && !want))
                    fail_msg("message %u from %s to %s", type, role_name(from), role_name(to));
            }
        }
    }
}

static void channel_send(struct channel *channel, const struct frame *frame) {
    uint8_t *room = channel_reserve(channel, frame->type, frame->fields.len, frame->payload.len);
    if (!room)
        return;
    bytes_copy(channel_reserved_fields(channel), frame->fields);
    bytes_copy(room, frame->payload);
    channel_commit(channel, frame->type, frame->fields.len, frame->payload.len);
}

static void sends_nothing_to_a_role_that_may_not_have_it(void **state UNUSED) {
    for (unsigned type = 0; type <= UINT8_MAX; type++) {
        for (enum role to = 0; to < ROLE_COUNT; to++) {
            struct channel channel = channel_to(to);
            channel_send(&channel,
                         &(struct frame){ (uint8_t)type, BYTES_LITERAL("secret"), NO_PAYLOAD, false });
            if ((buffer_len(&channel.out) > 0) != among(allowed[type].receivers, to))
                fail_msg("message %u to %s", type, role_name(to));
            buffer_free(&channel.out);
        }
    }
}

static void pins_the_frame_s_layout_and_ignores_unknown_flags(void **state UNUSED) {
    struct channel channel = channel_to(ROLE_DAGENT);
    msg_records_up_send(&channel, &(struct msg_records_up){ 0x0102030405060708 }, BYTES_LITERAL("abc"));
    struct bytes sent = buffer_bytes(&channel.out);
    assert_true(bytes_equal(sent, BYTES_LITERAL("\x31\0\0\x08\0\0\0\3\1\2\3\4\5\6\7\010abc")));
    channel.out.data[1] = 0xfe;
    struct frame frame;
    assert_int_equal(frame_take(&sent, &frame), FRAME_WHOLE);
    assert_true(sent.len == 0 && !frame.in_ring && bytes_equal(frame.payload, BYTES_LITERAL("abc")));
    buffer_free(&channel.out);
}

static void fails_rather_than_queue_too_much(void **state UNUSED) {
    static const uint8_t large[FRAME_PAYLOAD_MAX + 1];
    const struct frame too_long[] = { { MSG_RECORDS_UP, bytes_of(large, FRAME_FIELDS_MAX + 1), NO_PAYLOAD,
                                        false },
                                      { MSG_RECORDS_UP, NO_PAYLOAD, bytes_of(large, sizeof large), false } };
    for (size_t i = 0; i < ARRAY_LEN(too_long); i++) {
        struct channel channel = channel_to(ROLE_DAGENT);
        channel_send(&channel, &too_long[i]);
        assert_true(channel.failure && buffer_len(&channel.out) == 0);
    }
    struct channel channel = channel_to(ROLE_DAGENT);
    while (!channel.failure && buffer_len(&channel.out) < 2 * CHANNEL_QUEUE_MAX)
        msg_records_up_send(&channel, &(struct msg_records_up){ 1 }, bytes_of(large, FRAME_PAYLOAD_MAX));
    assert_true(channel.was_congested);
    assert_in_range(buffer_len(&channel.out), CHANNEL_QUEUE_MAX, CHANNEL_QUEUE_MAX + 2 * FRAME_PAYLOAD_MAX);
    buffer_free(&channel.out);
}

static struct ring_pair shared;

static void a_ring_keeps_each_payload_until_it_is_released(void **state UNUSED) {
    static uint8_t payload[200 * KIB];
    struct channel sender = channel_to(ROLE_DAGENT);
    struct ring_end receiver = { 0 };
    ring_end_init(&sender.ring, &shared, true);
    ring_end_init(&receiver, &shared, false);
    unsigned sent = 0, received = 0, in_ring = 0;
    for (unsigned round = 0; round < 60; round++) { /* some rounds overfill it, and some leave it in use */
        sender.ring_by_copy = round % 2;
        for (unsigned burst = round * 7 % 32; burst > 0; burst--, sent++) {
            struct bytes next = bytes_of(payload, sent * 40503U % sizeof payload);
            memset(payload, (int)sent, next.len);
            msg_records_up_send(&sender, &(struct msg_records_up){ sent }, next);
        }
        for (; received + round % 3 < sent; received++) {
            struct bytes rest = buffer_bytes(&sender.out),
                         want = bytes_of(payload, received * 40503U % sizeof payload);
            struct frame frame;
            assert_int_equal(frame_take(&rest, &frame), FRAME_WHOLE);
            assert_true(!frame.in_ring || ring_read(&receiver, frame.payload, &frame.payload));
            memset(payload, (int)received, want.len);
            assert_true(bytes_equal(frame.payload, want));
            in_ring += frame.in_ring;
            ring_release(&receiver);
            buffer_consume(&sender.out, buffer_len(&sender.out) - rest.len);
        }
    }
    assert_in_range(in_ring, received / 2, received - 1);
    buffer_free(&sender.out);
}

static void a_peer_cannot_point_outside_the_ring(void **state UNUSED) {
    static const struct {
        uint64_t position;
        uint32_t len;
        bool inside;
    } rows[] = { { 0, RING_SIZE, true },
                 { 1, RING_SIZE, false },
                 { UINT64_MAX, 1, true },
                 { UINT64_MAX, 2, false },
                 { 0, UINT32_MAX, false } };
    struct ring_end end = { 0 };
    ring_end_init(&end, &shared, true);
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        uint8_t place[RING_PLACE_LEN];
        struct writer out = writer_of(place, sizeof place);
        put_u64(&out, rows[i].position);
        put_u32(&out, rows[i].len);
        struct bytes payload;
        assert_int_equal(ring_read(&end, bytes_of(place, out.len), &payload), rows[i].inside);
        assert_false(ring_read(&end, bytes_of(place, out.len - 1), &payload));
        assert_false(ring_read(&(struct ring_end){ 0 }, bytes_of(place, out.len), &payload));
        end.out->released = rows[i].position;
        end.written += RING_SIZE - 1;
        uint8_t *room = ring_reserve(&end, KIB);
        assert_true(!room || (room >= end.out->bytes && room + KIB <= end.out->bytes + RING_SIZE));
    }
}

int main(void) {
    log_threshold = LEVEL_ERROR;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(admits_by_role_and_skips_what_it_does_not_know),
        cmocka_unit_test(sends_nothing_to_a_role_that_may_not_have_it),
        cmocka_unit_test(pins_the_frame_s_layout_and_ignores_unknown_flags),
        cmocka_unit_test(fails_rather_than_queue_too_much),
        cmocka_unit_test(a_ring_keeps_each_payload_until_it_is_released),
        cmocka_unit_test(a_peer_cannot_point_outside_the_ring),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
