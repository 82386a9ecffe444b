/* Checkpoints at a DAgent: what it gives a GAgent to keep, and what it accepts back from one that lies. */
#include "tests/unit/support/unit.h"

#include "tests/unit/dagent/worker_rig.h"

enum { STREAM = 5, SESSION = 1 };

static struct saved { /* what a GAgent would keep */
    struct tls_cursor cursor;
    uint8_t base[256], state[256];
    size_t base_len, state_len;
} saved;

static void start_dagent(const char *alpn, bool exclusive) {
    rig_start();
    rig.peers[G1].channel.peer.features = FEATURES_OWN;
    rig.session = (struct msg_session){ .signed_cursors = true, .exclusive = exclusive };
    rig_push(SESSION, "web", alpn);
}

static bool attach(uint32_t epoch, bool http1) {
    struct msg_attach message = { .stream = STREAM + epoch,
                                  .id = { { SESSION } },
                                  .epoch = epoch,
                                  .cursor = saved.cursor,
                                  .movable = http1,
                                  .checkpoints = true,
                                  .state = bytes_of(saved.state, saved.state_len) };
    rig.protocol = RIG_NONE;
    msg_attach_send(&rig.peers[G1].script, &message, bytes_of(saved.base, saved.base_len));
    assert_true(rig_play(G1));
    return rig.protocol != RIG_NONE;
}

static void keep(struct tls_cursor cursor, struct bytes state) {
    saved.cursor = cursor;
    saved.state_len = state.len;
    bytes_copy(saved.state, state);
}

static void keep_next_records(void) {
    struct msg_records_down down;
    assert_true(msg_records_down_decode(stub_next(&rig.peers[G1], MSG_RECORDS_DOWN).fields, &down));
    keep(down.cursor, down.state);
}

static void keep_new_base(const char *base, const char *state) {
    assert_true(client_stream_rebase(rig.stream, bytes_of_text(base), bytes_of_text(state), false));
    struct frame frame = stub_next(&rig.peers[G1], MSG_CHECKPOINT);
    struct msg_checkpoint message;
    assert_true(msg_checkpoint_decode(frame.fields, &message));
    keep(message.cursor, message.state);
    saved.base_len = frame.payload.len;
    bytes_copy(saved.base, frame.payload);
}

static void serve_one_request(bool exclusive) {
    saved = (struct saved){ 0 };
    start_dagent("http/1.1", exclusive);
    assert_true(attach(1, true));
    struct record_layer client = rig_client();
    rig_say(G1, STREAM + 1, &client, BYTES_LITERAL("request\n"));
    assert_true(rig_play(G1));
    keep_next_records();
}

static void another_dagent_opens_a_checkpoint_that_no_gagent_can_read(void **state UNUSED) {
    saved = (struct saved){ 0 };
    start_dagent("h2", false);
    assert_true(attach(1, false));
    keep_new_base("cookie=secret", "first");
    client_stream_write_checkpoint(rig.stream, &BYTES_LITERAL("output"), 1, BYTES_LITERAL("second"));
    keep_next_records();
    assert_null(memmem(saved.base, saved.base_len, "secret", 6));
    assert_null(memmem(saved.state, saved.state_len, "second", 6));
    rig_stop();
    start_dagent("h2", false);
    assert_true(attach(2, false));
    assert_string_equal(rig.resumed_from, "cookie=secret/second");
    rig_stop();
}

static void refuses_any_change_to_a_checkpoint_or_its_cursor(void **state UNUSED) {
    saved = (struct saved){ 0 };
    start_dagent("h2", false);
    assert_true(attach(3, false));
    keep_new_base("older", "state");
    struct saved older = saved;
    keep_new_base("newer", "state");
    rig_stop();
    const struct saved good = saved;
    enum { NOTHING, BASE, STATE, OTHER_BASE, NO_BASE, NO_STATE, READ, WRITE, EPOCH, PROTOCOL, LIES };
    for (int lie = NOTHING; lie < LIES; lie++) {
        saved = good;
        saved.base[20] ^= lie == BASE;
        saved.state[20] ^= lie == STATE;
        if (lie == OTHER_BASE)
            memcpy(saved.base, older.base, sizeof saved.base);
        saved.base_len *= lie != NO_BASE;
        saved.state_len *= lie != NO_STATE;
        saved.cursor.read.sequence += lie == READ || lie == NO_STATE;
        saved.cursor.write.sequence += lie == WRITE;
        start_dagent("h2", false);
        if (attach(lie == EPOCH ? 3 : 4, lie == PROTOCOL) != (lie == NOTHING))
            fail_msg("lie %d", lie);
        rig_stop();
    }
}

static void takes_an_unsigned_cursor_only_beside_the_old_release(void **state UNUSED) {
    static const struct {
        bool is_signed, ahead, old_dagent, accepted;
    } rows[] = { { true, false, false, true },
                 { true, true, false, false },
                 { false, false, false, false },
                 { false, false, true, true },
                 { true, true, true, false } };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        serve_one_request(false);
        rig_stop();
        start_dagent("http/1.1", false);
        if (rows[i].old_dagent)
            table_note_old_release(rig.table);
        saved.state_len *= rows[i].is_signed;
        saved.cursor.read.sequence += rows[i].ahead;
        saved.cursor.read.count += rows[i].ahead;
        if (attach(2, true) != rows[i].accepted)
            fail_msg("row %zu", i);
        if (rows[i].accepted && !rows[i].is_signed) {
            keep_next_records();
            assert_int_equal(saved.state_len, CHECKPOINT_OVERHEAD);
        }
        rig_stop();
    }
}

static void refuses_any_change_to_a_signature(void **state UNUSED) {
    serve_one_request(false);
    rig_stop();
    const struct saved good = saved;
    assert_int_equal(good.state_len, CHECKPOINT_OVERHEAD);
    for (size_t changed = 0; changed <= good.state_len; changed++) { /* the last lies behind its end */
        saved = good;
        saved.state[changed] ^= 1;
        start_dagent("http/1.1", false);
        if (attach(2, true) != (changed == good.state_len))
            fail_msg("byte %zu", changed);
        rig_stop();
    }
}

static void leave(void) {
    msg_request_send(&rig.peers[G1].script,
                     &(struct msg_request){ .stream = STREAM + 1, .kind = REQUEST_ABORT }, NO_PAYLOAD);
    assert_true(rig_play(G1));
}

static void a_sole_replica_takes_only_its_own_cursor(void **state UNUSED) {
    serve_one_request(true);
    table_note_old_release(rig.table); /* so that no signature is needed */
    leave();
    saved.state_len = 0;
    saved.cursor.read.count++;
    assert_false(attach(2, true));
    saved.cursor.read.count--;
    assert_true(attach(3, true));
    rig_stop();
}

static void an_exclusive_session_is_in_one_process_at_a_time(void **state UNUSED) {
    serve_one_request(true);
    struct stub_channel successor;
    stub_init(&successor, ROLE_DAGENT, ROLE_DAGENT, "d1");
    for (unsigned shard = 0; shard < TABLE_SHARDS; shard++)
        table_copy_shard(rig.table, shard, &successor.channel);
    table_give_exclusive(rig.table, &successor.channel);
    assert_int_equal(buffer_len(&successor.channel.out), 0); /* it is still attached */
    leave();
    assert_true(table_has_exclusive_standby(rig.table));
    table_give_exclusive(rig.table, &successor.channel);
    assert_false(attach(2, true));
    rig_stop();

    rig_start();
    struct frame frame = stub_next(&successor, MSG_COPY_ENTRY);
    struct msg_copy_entry entry;
    assert_true(msg_copy_entry_decode(frame.fields, &entry));
    assert_int_equal(table_push(rig.table, frame.payload, &entry), PUSH_ADDED);
    struct saved reached = saved;
    saved = (struct saved){ 0 };
    assert_false(attach(3, true));
    saved = reached;
    assert_true(attach(4, true));
    rig_stop();
    stub_close(&successor);
}

static void marks_what_it_has_read_itself_as_replayed(void **state UNUSED) {
    saved = (struct saved){ 0 };
    start_dagent("h2", false);
    rig.silent = true;
    for (uint32_t epoch = 1; epoch <= 2; epoch++) {
        assert_true(attach(epoch, false));
        struct record_layer client = rig_client();
        rig_say(G1, STREAM + epoch, &client, BYTES_LITERAL("POST"));
        leave();
    }
    assert_true(rig.fresh == 4 && rig.replayed == 4);
    rig_stop();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_dagent_opens_a_checkpoint_that_no_gagent_can_read),
        cmocka_unit_test(refuses_any_change_to_a_checkpoint_or_its_cursor),
        cmocka_unit_test(takes_an_unsigned_cursor_only_beside_the_old_release),
        cmocka_unit_test(refuses_any_change_to_a_signature),
        cmocka_unit_test(a_sole_replica_takes_only_its_own_cursor),
        cmocka_unit_test(an_exclusive_session_is_in_one_process_at_a_time),
        cmocka_unit_test(marks_what_it_has_read_itself_as_replayed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
