/* Checkpoints at a GAgent: what it keeps, when it goes on from them, and when it gives up. */
#include "tests/unit/support/unit.h"

#include "gagent/core/snapshot.h"
#include "tests/unit/gagent/rig.h"

#define BASE BYTES_LITERAL("a sealed base")
#define STATE BYTES_LITERAL("a sealed state that is longer than a signature")

static uint8_t large[RECORD_HEADER_LEN + 16384] = { 0x17, 3, 3, 0x40, 0 };

static void establish(bool http2) {
    rig_start();
    for (size_t i = 0; i < RIG_AGENTS; i++)
        rig.agents[i].channel.peer.features = FEATURE_CHECKPOINTS;
    rig_accept(0, 0, false);
    rig_send(0, RIG_HELLO);
    struct stub_channel *hagent = rig_agent_of(0);
    struct msg_handshake_done done = { .consumed = (uint32_t)RIG_HELLO.len,
                                       .movable = !http2,
                                       .http2 = http2 };
    msg_handshake_done_send(&hagent->script, &done, NO_PAYLOAD);
    rig_play(hagent);
}

static void lose_dagent(void) {
    struct stub_channel *lost = rig_agent_of(0);
    stub_close(lost);
    rig_link((size_t)(lost - rig.agents));
    lost->channel.peer.features = FEATURE_CHECKPOINTS;
    scheduler_run_deferred(&rig.scheduler);
}

/* One letter for each event of client 0. */
static void act(const char *events) {
    for (uint64_t sent = 0, base = 0; *events; events++) {
        struct stub_channel *dagent = rig_agent_of(0);
        struct msg_records_down down = { .cursor.read.count = base,
                                         .state = *events == 'c' ? STATE : NO_PAYLOAD };
        switch (*events) {
        case 'q': /* a request */
            rig_send(0, RIG_DATA);
            sent++;
            break;
        case 'U': /* an upload of 320 KiB */
            msg_credit_send(&dagent->script, &(struct msg_credit){ .bytes = WINDOW }, NO_PAYLOAD);
            rig_play(dagent);
            for (size_t i = 0; i < 20; i++, sent++)
                assert_int_equal(rig_send(0, bytes_of(large, sizeof large)), 0);
            break;
        case 'c': /* records with a checkpoint */
        case 'p': /* records without one */
            msg_records_down_send(&dagent->script, &down, RIG_DATA);
            rig_play(dagent);
            break;
        case 'b': /* a new base */
            base = sent;
            msg_checkpoint_send(&dagent->script,
                                &(struct msg_checkpoint){ .cursor.read.count = base, .state = STATE }, BASE);
            rig_play(dagent);
            break;
        case 'm': /* max_buffered has no room for checkpoints, and then has again */
        case 'M':
            rig.dispatcher->settings.buffered_max = *events == 'm' ? 2 : MIB;
            break;
        case 'o': /* the other DAgents are of release 0.1.0 */
            for (size_t i = D1; i < RIG_AGENTS; i++)
                rig.agents[i].channel.peer.features *= &rig.agents[i] == dagent;
            break;
        default:
            lose_dagent();
        }
    }
}

static struct frame last_attach(struct msg_attach *attach) {
    struct frame last = { 0 };
    for (struct frame frame; (frame = stub_next(rig_agent_of(0), MSG_ATTACH)).type == MSG_ATTACH;)
        last = frame;
    assert_true(msg_attach_decode(last.fields, attach));
    return last;
}

static void goes_on_from_a_checkpoint_only_if_it_is_exact(void **state UNUSED) {
    enum { RESET, FRESH, WITH_STATE, WITH_BASE, NO_REPEAT, ONLY_502 };
    static const struct {
        bool http2;
        const char *events;
        int want;
        uint32_t read, seen;
    } rows[] = {
        { true, "q", FRESH, 0, 1 },        { true, "qc", WITH_STATE, 0, 1 },
        { true, "qbqc", WITH_BASE, 1, 1 }, { true, "qbp", RESET, 0, 0 },
        { true, "qbpc", WITH_BASE, 1, 0 }, { true, "bU", WITH_BASE, 0, 20 },
        { true, "bmUM", RESET, 0, 0 },     { true, "bmUMqb", WITH_BASE, 21, 0 },
        { true, "qmbMc", RESET, 0, 0 },    { true, "qmbMb", WITH_BASE, 1, 0 },
        { true, "bqX", WITH_BASE, 0, 1 },  { true, "bqXX", NO_REPEAT, 0, 1 },
        { true, "bqXXX", RESET, 0, 0 },    { true, "bqXXc", WITH_BASE, 0, 1 },
        { false, "qc", WITH_STATE, 0, 1 }, { false, "qcp", RESET, 0, 0 },
        { false, "qcU", RESET, 0, 0 },     { false, "qX", FRESH, 0, 1 },
        { false, "qXX", ONLY_502, 0, 1 },  { false, "qcXX", RESET, 0, 0 },
        { false, "XXXXq", FRESH, 0, 1 },   { true, "qbo", RESET, 0, 0 },
        { false, "qco", RESET, 0, 0 },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        establish(rows[i].http2);
        act(rows[i].events);
        stub_close(rig_agent_of(0));
        scheduler_run_deferred(&rig.scheduler);
        struct msg_attach attach = { 0 };
        int got = RESET;
        if (!rig.clients[0].reset) {
            struct frame frame = last_attach(&attach);
            got = attach.kind == ATTACH_INPUT_LOST    ? ONLY_502
                  : attach.no_repeat                  ? NO_REPEAT
                  : !bytes_equal(attach.state, STATE) ? FRESH
                  : bytes_equal(frame.payload, BASE)  ? WITH_BASE
                                                      : WITH_STATE;
        }
        if (got != rows[i].want || attach.cursor.read.count != rows[i].read || attach.seen != rows[i].seen)
            fail_msg("%s: got %d at %d, with %u seen", rows[i].events, got, (int)attach.cursor.read.count,
                     attach.seen);
        rig_stop();
        assert_int_equal(metrics_total("cssl_checkpoint_bytes"), 0);
    }
}

static void a_drain_suspends_a_download_and_replays_its_request(void **state UNUSED) {
    establish(false);
    act("qc");
    struct stub_channel *first = rig_agent_of(0);
    first->channel.peer.duty = DUTY_DRAINING;
    rig_wait(300);
    struct msg_request request;
    assert_true(msg_request_decode(stub_next(first, MSG_REQUEST).fields, &request));
    assert_true(request.kind == REQUEST_DETACH && request.reason == MOVE_DRAIN);
    msg_answer_send(&first->script, &(struct msg_answer){ .kind = ANSWER_SUSPENDED }, NO_PAYLOAD);
    rig_play(first);
    assert_ptr_not_equal(rig_agent_of(0), first);
    struct msg_attach attach;
    last_attach(&attach);
    assert_true(bytes_equal(attach.state, STATE) && attach.seen == 1);
    assert_int_equal(rig.clients[0].flow->sent_until, 1);
    rig_stop();
}

/* Release 0.1.0 reads only the phase and the flags, and must find such a flow unable to fail over. */
static void a_saved_flow_with_a_checkpoint_is_safe_for_the_old_release(void **state UNUSED) {
    enum {
        OLD_PHASE_DATA = 4,
        OLD_HAS_SESSION = 1 << 2,
        OLD_MOVABLE = 1 << 3,
        OLD_CONFIRMED = 1 << 4,
        OLD_DIRTY = 1 << 5
    };
    for (int http2 = 0; http2 <= 1; http2++) {
        establish(http2);
        act("qc");
        struct msg_upgrade_flow message;
        struct bytes parts[UPGRADE_MESSAGE_PARTS];
        flow_save(rig.clients[0].flow, &message, parts);
        assert_int_equal(message.phase, OLD_PHASE_DATA);
        assert_int_equal(message.flags,
                         OLD_HAS_SESSION | OLD_CONFIRMED | OLD_DIRTY | (http2 ? 0 : OLD_MOVABLE));
        assert_true(flow_save_checkpoint(rig.clients[0].flow, parts) && bytes_equal(parts[1], STATE));
        rig_stop();
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(goes_on_from_a_checkpoint_only_if_it_is_exact),
        cmocka_unit_test(a_drain_suspends_a_download_and_replays_its_request),
        cmocka_unit_test(a_saved_flow_with_a_checkpoint_is_safe_for_the_old_release),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
