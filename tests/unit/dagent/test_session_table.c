#include "tests/unit/support/unit.h"

#include "dagent/session/replication.h"
#include "tests/unit/support/stub_channel.h"

enum { OWNER = 7, UNAUTHENTICATED = 8, LEASE_MS = 10000, TOMBSTONE_MS = 3000, MOST = 3 };

static struct table *table;
static struct session_owner owner;

static int set_up(void **state UNUSED) {
    table = table_new();
    table_configure(table, LEASE_MS, MOST);
    owner = (struct session_owner){ .owner_id = OWNER };
    return 0;
}

static int tear_down(void **state UNUSED) {
    table_free(table);
    return 0;
}

static struct session_id id_of(uint8_t number) {
    return (struct session_id){ { number } };
}

static enum push_result push_as(struct msg_session session, const struct msg_copy_entry *seen) {
    uint8_t fields[256];
    struct writer out = writer_of(fields, sizeof fields);
    msg_session_encode(&out, &session);
    return table_push(table, bytes_of(fields, out.len), seen);
}

static enum push_result push(uint8_t number) {
    return push_as((struct msg_session){ .id = id_of(number), .owner = OWNER }, NULL);
}

/* Claims it and leaves it again. */
static enum claim_result visit(struct msg_attach attach) {
    struct session *session;
    enum claim_result result = table_claim(table, &attach, &owner, &session);
    if (result == CLAIMED) {
        table_leave(table, session, &attach.cursor, 0);
        table_unpin(table, session);
    }
    return result;
}

static enum claim_result visit_at(uint8_t number, uint32_t epoch) {
    return visit((struct msg_attach){ .id = id_of(number), .epoch = epoch });
}

static void fences_by_owner_epoch_and_cursor(void **state UNUSED) {
    static const struct tls_position at = { 1, 5, 20 };
    const struct {
        const char *name;
        uint64_t owner_id;
        uint32_t epoch;
        struct tls_position read, write;
        enum claim_result want;
    } rows[] = {
        { "the same place", OWNER, 4, at, at, CLAIMED },
        { "further on", OWNER, 9, { 1, 6, 21 }, { 1, 9, 24 }, CLAIMED },
        { "the next key", OWNER, 4, { 2, 0, 21 }, { 2, 0, 21 }, CLAIMED },
        { "another GAgent", UNAUTHENTICATED, 4, at, at, CLAIM_FOREIGN },
        { "the same epoch", OWNER, 3, at, at, CLAIM_STALE },
        { "an older epoch", OWNER, 2, { 1, 6, 21 }, at, CLAIM_STALE },
        { "a lower read count", OWNER, 4, { 1, 5, 19 }, at, CLAIM_STALE },
        { "a lower read sequence", OWNER, 4, { 1, 4, 20 }, at, CLAIM_STALE },
        { "a lower write count", OWNER, 4, at, { 1, 5, 19 }, CLAIM_STALE },
        { "a lower write sequence", OWNER, 4, at, { 1, 4, 99 }, CLAIM_STALE },
        { "an older write key", OWNER, 4, at, { 0, 99, 99 }, CLAIM_STALE },
    };
    for (size_t i = 0; i < 2 * ARRAY_LEN(rows);
         i++) { /* each with a fence of its own, and with a copied one */
        struct msg_copy_entry seen = { .epoch = 3, .cursor = { .read = at, .write = at } };
        set_up(NULL);
        push_as((struct msg_session){ .id = id_of(1), .owner = OWNER }, i % 2 ? &seen : NULL);
        if (i % 2 == 0)
            visit((struct msg_attach){ .id = id_of(1), .epoch = seen.epoch, .cursor = seen.cursor });
        owner.owner_id = rows[i / 2].owner_id;
        struct tls_cursor cursor = { .read = rows[i / 2].read, .write = rows[i / 2].write };
        enum claim_result got =
            visit((struct msg_attach){ .id = id_of(1), .epoch = rows[i / 2].epoch, .cursor = cursor });
        if (got != rows[i / 2].want)
            fail_msg("%s: got %d", rows[i / 2].name, got);
        tear_down(NULL);
    }
}

static void starts_no_earlier_than_the_handshake_ended(void **state UNUSED) {
    push_as((struct msg_session){ .id = id_of(1), .owner = OWNER, .write_sequence = 1 }, NULL);
    assert_int_equal(visit_at(1, 1), CLAIM_STALE);
}

static void has_one_owner_at_a_time(void **state UNUSED) {
    push(1);
    struct session_owner first = { .owner_id = OWNER };
    struct session *session;
    assert_int_equal(table_claim(table, &(struct msg_attach){ .id = id_of(1), .epoch = 1 }, &first, &session),
                     CLAIMED);
    assert_int_equal(visit_at(1, 1), CLAIM_STALE);
    assert_false(first.superseded);
    assert_int_equal(visit_at(1, 2), CLAIM_CONTESTED);
    assert_true(first.superseded);
    table_leave(table, session, &(struct tls_cursor){ .update_owed = false }, 0);
    assert_int_equal(visit_at(1, 2), CLAIMED);
    table_unpin(table, session);
}

static void never_overwrites(void **state UNUSED) {
    assert_int_equal(push(1), PUSH_ADDED);
    assert_int_equal(visit_at(1, 5), CLAIMED);
    struct msg_session other = { .id = id_of(1), .owner = UNAUTHENTICATED };
    assert_int_equal(push_as(other, NULL), PUSH_KNOWN);
    assert_int_equal(push_as(other, &(struct msg_copy_entry){ .epoch = 1 }), PUSH_KNOWN);
    other.id.bytes[SESSION_ID_LEN - 1] = 1;
    assert_int_equal(push_as(other, NULL), PUSH_NO_ROOM);
    assert_int_equal(visit((struct msg_attach){ .id = other.id, .epoch = 9 }), CLAIM_UNKNOWN);
    assert_int_equal(visit_at(1, 5), CLAIM_STALE);
    assert_int_equal(visit_at(1, 6), CLAIMED);
}

static void a_release_leaves_a_tombstone_before_or_after_the_push(void **state UNUSED) {
    push(1);
    table_release(table, id_of(1), UNAUTHENTICATED);
    assert_int_equal(table_count(table), 1);
    for (uint8_t number = 1; number <= 2; number++) {
        table_release(table, id_of(number), OWNER);
        table_sweep(table, TOMBSTONE_MS - 1);
        assert_int_equal(push(number), PUSH_KNOWN);
        assert_int_equal(visit_at(number, 1), CLAIM_RELEASED);
        assert_int_equal(table_count(table), 0);
    }
    table_sweep(table, 2 * TOMBSTONE_MS);
    assert_true(visit_at(1, 1) == CLAIM_UNKNOWN && visit_at(2, 1) == CLAIM_UNKNOWN);
}

static void a_lease_lasts_while_its_owner_renews_it(void **state UNUSED) {
    for (uint8_t number = 1; number <= 3; number++)
        push(number);
    table_sweep(table, LEASE_MS - 1);
    assert_true(table_renew(table, id_of(1), OWNER) && table_renew(table, id_of(2), UNAUTHENTICATED));
    assert_false(table_renew(table, id_of(4), OWNER));
    table_sweep(table, LEASE_MS);
    assert_int_equal(table_count(table), 1);
    assert_int_equal(push(2), PUSH_KNOWN);
    assert_int_equal(visit_at(1, 1), CLAIMED);
}

static void keeps_a_pinned_session_through_expiry_and_release(void **state UNUSED) {
    push(1);
    struct session *session = NULL;
    uint32_t pins = 0; /* its count must not wrap, however many streams end in one turn */
    for (struct msg_attach attach = { .id = id_of(1), .epoch = 1 };
         pins < UINT16_MAX && table_claim(table, &attach, &owner, &session) == CLAIMED;
         attach.epoch++, pins++)
        table_leave(table, session, &attach.cursor, 0);
    assert_in_range(pins, 1000, UINT16_MAX - 1);
    table_sweep(table, 2 * LEASE_MS);
    table_release(table, id_of(1), OWNER);
    for (; pins > 0; pins--) {
        assert_non_null(session_fields(session).at);
        table_unpin(table, session);
    }
    assert_int_equal(table_count(table), 0);
}

static void refuses_past_its_limits(void **state UNUSED) {
    assert_int_equal(table_push(table, BYTES_LITERAL("short"), NULL), PUSH_MALFORMED);
    for (uint8_t number = 1; number <= MOST + 1; number++) {
        assert_int_equal(push(number), number <= MOST ? PUSH_ADDED : PUSH_NO_ROOM);
        table_release(table, id_of(100 + number), OWNER);
        assert_int_equal(visit_at(100 + number, 1), number <= MOST ? CLAIM_RELEASED : CLAIM_UNKNOWN);
    }
}

static void ignore(void *context UNUSED) {
}

static void copies_to_a_peer_only_the_live_sessions_that_it_is_to_hold(void **state UNUSED) {
    push(1);
    visit_at(1, 4);
    push(2);
    table_release(table, id_of(2), OWNER);
    push_as((struct msg_session){ .id = id_of(3), .replicas = BYTES_LITERAL("somebody") }, NULL);
    static struct scheduler scheduler;
    struct replication replication;
    struct stub_channel peer;
    scheduler_init(&scheduler);
    replication_init(&replication, &scheduler, table, ignore, NULL);
    stub_init(&peer, ROLE_DAGENT, ROLE_DAGENT, "d2");
    stub_open(&peer, &replication_channels, &replication);
    assert_true(stub_next(&peer, MSG_COPY_REQUEST).type && replication.awaited == 1);
    msg_copy_request_send(&peer.script, &(struct msg_copy_request){ 0 }, NO_PAYLOAD);
    assert_true(stub_play(&peer));
    struct msg_copy_entry entry;
    assert_true(msg_copy_entry_decode(stub_next(&peer, MSG_COPY_ENTRY).fields, &entry) && entry.epoch == 4);
    assert_true(!stub_next(&peer, MSG_COPY_ENTRY).type && stub_next(&peer, MSG_COPY_END).type);
    stub_close(&peer);
    assert_int_equal(replication.awaited, 0);
    replication_stop(&replication);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fences_by_owner_epoch_and_cursor),
        TEST(starts_no_earlier_than_the_handshake_ended),
        TEST(has_one_owner_at_a_time),
        TEST(never_overwrites),
        TEST(a_release_leaves_a_tombstone_before_or_after_the_push),
        TEST(a_lease_lasts_while_its_owner_renews_it),
        TEST(keeps_a_pinned_session_through_expiry_and_release),
        TEST(refuses_past_its_limits),
        TEST(copies_to_a_peer_only_the_live_sessions_that_it_is_to_hold),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
