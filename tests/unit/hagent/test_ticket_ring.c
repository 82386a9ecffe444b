#include "tests/unit/support/unit.h"

#include "hagent/ticket_ring.h"
#include "tests/unit/hagent/far_end.h"

enum {
    ROTATION_MS = 10000,
    LIFETIME_MS = 60000,
    LIFE_MS = ROTATION_MS + TICKET_RING_SHARE_DELAY_MS + LIFETIME_MS
};

static struct ticket_ring a, b, c;
static struct far_end wire;

static int set_up(void **state UNUSED) {
    a = b = c = (struct ticket_ring){ 0 };
    far_end_init(&wire, ROLE_HAGENT, "h", 1);
    return 0;
}

static int tear_down(void **state UNUSED) {
    ticket_ring_free(&a);
    ticket_ring_free(&b);
    ticket_ring_free(&c);
    far_end_free(&wire);
    return 0;
}

static void advance(struct ticket_ring *ring, uint64_t now_ms, uint64_t epoch) {
    ticket_ring_advance(ring, &(struct ticket_ring_settings){ now_ms, epoch, ROTATION_MS, LIFETIME_MS });
}

static size_t deliver(struct ticket_ring *to) {
    size_t count = 0;
    for (struct frame frame; (frame = far_end_next(&wire)).type; count++)
        assert_true(!to || ticket_ring_receive(to, frame.fields));
    return count;
}

static size_t tell(struct ticket_ring *from, struct ticket_ring *to) {
    if (from->has_new_keys)
        ticket_ring_send_new_keys(from, &wire.channel);
    ticket_ring_mark_sent(from);
    return deliver(to);
}

static struct ticket_key sealing_key(struct ticket_ring *ring) {
    struct ticket_keys *keys = ticket_ring_snapshot(ring);
    assert_non_null(keys->sealing);
    struct ticket_key key = *keys->sealing;
    ticket_keys_unref(keys);
    return key;
}

static bool opens(struct ticket_ring *ring, struct ticket_key key) {
    struct ticket_keys *keys = ticket_ring_snapshot(ring);
    bool found = false;
    for (size_t i = 0; i < keys->count; i++)
        found = found || memcmp(&keys->keys[i], &key, offsetof(struct ticket_key, retired)) == 0;
    ticket_keys_unref(keys);
    return found;
}

static void shares_a_key_before_using_it_and_forgets_it_in_time(void **state UNUSED) {
    const uint64_t other_clock = 7000000;
    advance(&a, 0, 0);
    advance(&b, other_clock, 0);
    struct ticket_key first = sealing_key(&a); /* alone, it serves at once */
    assert_int_equal(tell(&a, &b), 1);

    advance(&a, ROTATION_MS, 0);
    assert_int_equal(tell(&a, &b), 1);
    assert_memory_equal(sealing_key(&a).name, first.name, sizeof first.name);
    advance(&a, ROTATION_MS + TICKET_RING_SHARE_DELAY_MS, 0);
    assert_true(a.changed);
    assert_memory_not_equal(sealing_key(&a).name, first.name, sizeof first.name);
    assert_true(opens(&b, sealing_key(&a)));

    for (uint64_t now = LIFE_MS - 1; now <= LIFE_MS; now++) {
        advance(&a, now, 0);
        advance(&b, other_clock + now, 0);
        assert_int_equal(opens(&a, first), now < LIFE_MS);
        assert_int_equal(opens(&b, first), now < LIFE_MS);
    }
}

static void merges_by_union_and_passes_each_key_on_once(void **state UNUSED) {
    advance(&a, 0, 0);
    advance(&b, 0, 0);
    advance(&c, 0, 0);
    tell(&a, &b);
    assert_int_equal(tell(&b, &c), 2);
    assert_int_equal(tell(&c, &a), 3);
    assert_int_equal(tell(&a, &b), 2);
    assert_int_equal(tell(&b, &c), 1);
    assert_int_equal(tell(&c, &a), 0);
    assert_true(a.count == 3 && b.count == 3 && opens(&c, sealing_key(&a)) && opens(&b, sealing_key(&c)));
}

static void only_the_ledgers_epoch_counts(void **state UNUSED) {
    advance(&a, 0, 1);
    advance(&b, 0, 1);
    struct ticket_key old = sealing_key(&a);
    tell(&a, &b);
    tell(&b, NULL);
    advance(&a, 1, 2);
    assert_false(opens(&a, old));
    ticket_ring_send_all(&b, &wire.channel); /* a node that has not heard of the rekey */
    assert_int_equal(deliver(&a), 2);
    assert_int_equal(a.count, 1);

    tell(&a, &b); /* the key outruns the statement */
    assert_true(opens(&b, old) && !opens(&b, sealing_key(&a)));
    assert_int_equal(tell(&b, NULL), 0);
    advance(&b, 2, 2);
    assert_true(!opens(&b, old) && opens(&b, sealing_key(&a)));
    assert_int_equal(tell(&b, NULL), 2);
}

static void follows_a_change_of_lifetime(void **state UNUSED) {
    advance(&a, 0, 0);
    struct ticket_key first = sealing_key(&a);
    ticket_ring_advance(&a, &(struct ticket_ring_settings){ 1, 0, ROTATION_MS, 10 * LIFETIME_MS });
    assert_int_equal(a.count, 2); /* the first would expire before its tickets */
    ticket_ring_advance(&a, &(struct ticket_ring_settings){ 5000, 0, 1000, 1000 });
    assert_false(opens(&a, first));
}

static void sends_keys_to_hagents_alone(void **state UNUSED) {
    advance(&a, 0, 0);
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        wire.channel.peer.role = role;
        ticket_ring_send_all(&a, &wire.channel);
        assert_int_equal(deliver(NULL), role == ROLE_HAGENT);
        assert_null(wire.channel.failure);
    }
}

static bool offer(uint64_t number, size_t secret_len, uint64_t age_ms, uint64_t expires_in_ms) {
    uint64_t name[2] = { number }, secret[8] = { 0 };
    struct msg_ticket_key message = {
        0, bytes_of(name, sizeof name), bytes_of(secret, secret_len), 0, age_ms, expires_in_ms
    };
    msg_ticket_key_send(&wire.channel, &message, NO_PAYLOAD);
    return ticket_ring_receive(&a, far_end_next(&wire).fields);
}

static void bounds_what_peers_send(void **state UNUSED) {
    advance(&a, 5, 0);
    assert_false(offer(1, 63, 0, 1000));
    assert_false(ticket_ring_receive(&a, BYTES_LITERAL("short")));
    assert_true(offer(1, 64, UINT64_MAX, 1000) && offer(1, 64, 0, 0));
    assert_int_equal(a.count, 1);
    for (uint64_t number = 0; number < TICKET_RING_KEYS_MAX + 5; number++)
        assert_true(offer(number, 64, 0, UINT64_MAX));
    assert_int_equal(a.count, TICKET_RING_KEYS_MAX);
    advance(&a, 5 + LIFE_MS, 0);
    assert_int_equal(a.count, 1);
}

static void tries_again_when_memory_runs_out(void **state UNUSED) {
    allocation_fail_after(0);
    advance(&a, 0, 0);
    assert_true(allocation_fail_stop() && a.count == 0);
    advance(&a, 1, 0);
    allocation_fail_after(0);
    assert_null(ticket_ring_snapshot(&a));
    assert_true(allocation_fail_stop() && a.changed);
    assert_true(opens(&a, sealing_key(&a)));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(shares_a_key_before_using_it_and_forgets_it_in_time),
        TEST(merges_by_union_and_passes_each_key_on_once),
        TEST(only_the_ledgers_epoch_counts),
        TEST(follows_a_change_of_lifetime),
        TEST(sends_keys_to_hagents_alone),
        TEST(bounds_what_peers_send),
        TEST(tries_again_when_memory_runs_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
