/* A stream's frames stay in order across a link and its bulk link, however the two are delayed. */
#include "tests/unit/support/unit.h"

#include "common/wire/bulk.h"
#include "tests/unit/support/stub_channel.h"

enum { STREAMS = 5 };

struct side {
    struct channel main, bulk;
    struct stream_path paths[STREAMS];
    uint32_t sent[STREAMS], received[STREAMS];
};

static struct side sides[2];
static uint64_t now_ms;

static int set_up(void **state UNUSED) {
    now_ms = 0;
    for (size_t i = 0; i < 2; i++) {
        buffer_free(&sides[i].main.out);
        buffer_free(&sides[i].bulk.out);
        struct channel channel = { .peer.role = ROLE_DAGENT, .wake = stub_stay_asleep };
        sides[i] = (struct side){ .main = channel, .bulk = channel };
        sides[i].main.bulk.channel = &sides[i].bulk;
    }
    return 0;
}

/* A credit message serves as a numbered frame. True if it went on the bulk link. */
static bool send_frame(struct side *side, size_t stream, size_t len) {
    struct channel *channel = stream_path_channel(&side->paths[stream], &side->main, len, now_ms);
    msg_credit_send(channel, &(struct msg_credit){ stream, side->sent[stream]++ }, NO_PAYLOAD);
    stream_path_count(&side->paths[stream], len, now_ms);
    return channel == &side->bulk;
}

static bool deliver_one(size_t from, bool on_bulk) {
    struct side *sender = &sides[from], *receiver = &sides[!from];
    (on_bulk ? bulk_flush : bulk_flush_main)(&sender->main);
    struct buffer *queue = on_bulk ? &sender->bulk.out : &sender->main.out;
    struct bytes rest = buffer_bytes(queue);
    struct frame frame;
    if ((on_bulk && bulk_is_held(&receiver->main)) || frame_take(&rest, &frame) != FRAME_WHOLE)
        return false;
    struct msg_credit numbered;
    if (!bulk_take_frame(&receiver->main, &frame) && frame.type == MSG_CREDIT) {
        assert_true(msg_credit_decode(frame.fields, &numbered));
        assert_int_equal(numbered.bytes, receiver->received[numbered.stream]++);
    }
    buffer_consume(queue, buffer_len(queue) - rest.len);
    return true;
}

/* Everything arrives, and then a heartbeat each way. */
static void settle(void) {
    for (int round = 0; round < 2; round++) {
        while (deliver_one(0, false) || deliver_one(0, true) || deliver_one(1, false) || deliver_one(1, true))
            ;
        for (size_t i = 0; i < 2 && round == 0; i++)
            msg_heartbeat_send(&sides[i].main, &(struct msg_heartbeat){ .duty = 0 }, NO_PAYLOAD);
    }
}

static void keeps_each_streams_order_under_any_schedule(void **state) {
    static const size_t sizes[] = { 0, 100, 100, 100, 20 * KIB, 200 * KIB };
    size_t returns = 0;
    for (unsigned seed = 0; seed < 300; seed++) {
        set_up(state);
        unsigned random = seed;
        for (int step = 0; step < 2000; step++) {
            size_t side = (size_t)rand_r(&random) % 2, stream = (size_t)rand_r(&random) % STREAMS;
            int action = rand_r(&random) % 16;
            bool was_on_bulk = sides[side].paths[stream].last_batch != 0;
            now_ms += (uint64_t)rand_r(&random) % 40;
            if (action < 3)
                returns +=
                    !send_frame(&sides[side], stream, sizes[(size_t)rand_r(&random) % ARRAY_LEN(sizes)]) &&
                    was_on_bulk;
            else if (action == 3)
                stream_path_rest(&sides[side].paths[stream]);
            else /* the seed decides which of the two links is the slower */
                deliver_one(side, action < 6 + (int)(seed % 9));
        }
        settle();
        for (size_t i = 0; i < 2; i++) {
            assert_memory_equal(sides[i].sent, sides[!i].received, sizeof sides[i].sent);
            assert_true(bulk_all_acknowledged(&sides[i].main) && !sides[i].main.failure);
        }
    }
    assert_true(returns > 1000);
}

static void only_a_stream_that_sends_much_uses_the_bulk_link(void **state UNUSED) {
    struct side *side = &sides[0];
    for (int i = 0; i < 1000; i++, now_ms += 50)
        assert_false(send_frame(side, 0, KIB));
    assert_false(send_frame(side, 1, BULK_THRESHOLD));
    assert_true(send_frame(side, 1, KIB));
    assert_false(send_frame(side, 0, KIB));

    side->bulk.was_congested = true;
    assert_true(stream_path_congested(&side->paths[1], &side->main, now_ms));
    assert_false(stream_path_congested(&side->paths[0], &side->main, now_ms));

    settle();
    now_ms += 5000;
    side->paths[1].waiting = true; /* the pause was not its own choice */
    assert_true(send_frame(side, 1, KIB));
    settle();
    now_ms += 5000;
    assert_false(send_frame(side, 1, KIB));
}

static void the_loss_of_a_bulk_link_fails_the_main_link_only_if_frames_may_be_lost(void **state UNUSED) {
    send_frame(&sides[0], 0, MIB);
    settle();
    send_frame(&sides[1], 0, MIB);
    for (size_t i = 0; i < 2; i++)
        bulk_on_loss(&sides[i].main);
    assert_true(!sides[0].main.failure && sides[1].main.failure);
    assert_false(send_frame(&sides[0], 0, MIB));
}

static void blocked_streams_take_turns(void **state UNUSED) {
    struct blocked_streams blocked;
    struct list nodes[STREAMS] = { 0 }, turns;
    blocked_streams_init(&blocked);
    for (size_t i = 0; i < STREAMS; i++)
        blocked_streams_add(&blocked, &nodes[i], &sides[0].paths[i]);
    for (size_t round = 0; round < 3 * STREAMS; round++) { /* the first fills the queue each time */
        blocked_streams_take(&blocked, &turns);
        assert_ptr_equal(turns.next, &nodes[round % STREAMS]);
        stream_path_count(&sides[0].paths[round % STREAMS], MIB, now_ms);
        for (struct list *node; (node = list_pop(&turns));)
            blocked_streams_add(&blocked, node, &sides[0].paths[node - nodes]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(keeps_each_streams_order_under_any_schedule, set_up),
        cmocka_unit_test_setup(only_a_stream_that_sends_much_uses_the_bulk_link, set_up),
        cmocka_unit_test_setup(the_loss_of_a_bulk_link_fails_the_main_link_only_if_frames_may_be_lost,
                               set_up),
        cmocka_unit_test_setup(blocked_streams_take_turns, set_up),
    };
    return cmocka_run_group_tests(tests, NULL, set_up);
}
