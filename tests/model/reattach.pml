/* One session whose stream outlives its link, among failovers and the crashes of processes that have slots.
 *
 * Spin tries every order of events, and checks three things:
 *   - no two records under one nonce are ever visible outside the agents;
 *   - no unsafe request reaches the backend twice;
 *   - the client and the DAgent each get the record that they expect.
 *
 * Each of the client's records is one unsafe request. A record's count is its nonce; failover.pml has the key updates.
 * Both DAgents may hold a stream of the session at once. A slot is saved in a step of its own, so a crash can fall
 * between any action and the saving.
 *
 * `spin -DWITHOUT=NAME` takes out the fence of that name. */

#define REQUESTS 2
#define FRAMES 2 /* that all DAgents together may seal */
#define LOSSES 3 /* of links and processes */
#ifndef WITHOUT
#define WITHOUT nothing
#endif

mtype = { nothing, output_count, input_count, rewind, attach_epoch_fence, lasting_exposure, busy_before_read,
          busy_before_attach, busy_before_seal, busy_before_open };
#define HAS(fence) (WITHOUT != fence)

/* The messages: three towards the DAgent, and four from it. `rest` is a record with a cursor. */
mtype = { attach, reattach, request, records, rest, reattached, miss };

/* What is checked. */

bit seen[FRAMES + 1];
bit executed[REQUESTS];
byte expected_by_client, sent_by_client;
hidden byte expected;

inline reveal(nonce) {
    assert(seen[nonce] == 0);
    seen[nonce] = 1
}

/* The link, which leads to the DAgent `at`. */

bit at;
bool link_exposes; /* the network sees its records */
chan up = [REQUESTS + 1] of { mtype, byte };
chan down = [FRAMES + 1] of { mtype, byte, byte };
byte losses_left = LOSSES, frames_left = FRAMES;
hidden byte kind, first, second;

/* The GAgent. An attach or a reattach is read from these, since they do not change before its answer. */

mtype = { unlinked, reattaching, attached, reset };
mtype phase = attached;
byte epoch = 1; /* of the last attach */
byte kept_from, sent, has_read, received, seen_until;
byte cursor_read, cursor_write;
bool stale, exposed;
byte uncounted; /* how many records a dead process has read and not counted */

typedef FlowSlot { bool saved; bit at; byte epoch, sent, received };
FlowSlot flow_slot;

/* The DAgents. A stream's `epoch` is 0 if there is none, and then its counts are the table's fence. */

typedef Stream { byte epoch, taken, written, replayed_until; bool open };
Stream stream[2];
Stream stream_slot; /* of DAgent 0, the only one that crashes; its `epoch` is 0 while it is busy */
bool linked = true; /* the stream at `at` is on the link */

inline copy(to, from) {
    to.epoch = from.epoch; to.taken = from.taken; to.written = from.written;
    to.replayed_until = from.replayed_until; to.open = from.open
}

inline wipe_stream_slot() {
    stream_slot.epoch = 0; stream_slot.taken = 0; stream_slot.written = 0;
    stream_slot.replayed_until = 0; stream_slot.open = false
}

inline mark_stream_busy(needed) {
    if
    :: at == 0 && needed -> wipe_stream_slot()
    :: else
    fi
}

inline mark_flow_busy(needed) {
    if
    :: needed -> flow_slot.saved = false; flow_slot.at = 0; flow_slot.epoch = 0; flow_slot.sent = 0; flow_slot.received = 0
    :: else
    fi
}

inline take_attach() {
    up ? attach, first;
    mark_stream_busy(true);
    if
    :: cursor_write < stream[at].written -> stream[at].epoch = 0; phase = reset
    :: else ->
        stream[at].epoch = epoch;
        stream[at].taken = cursor_read;
        stream[at].written = cursor_write;
        stream[at].replayed_until = seen_until;
        stream[at].open = false;
        linked = true
    fi
}

#define MAY_GO_ON (stream[at].epoch != 0 && (stream[at].epoch == epoch || !HAS(attach_epoch_fence)) && \
                   (stream[at].written == received || !HAS(output_count)) && \
                   (stream[at].taken >= kept_from || !HAS(input_count)) && stream[at].taken <= sent)

inline take_reattach() {
    up ? reattach, first;
    if
    :: MAY_GO_ON -> linked = true; down ! reattached, stream[at].taken, 0
    :: else -> mark_stream_busy(true); stream[at].epoch = 0; down ! miss, 0, 0
    fi
}

inline take_request() {
    up ? request, first;
    mark_stream_busy(HAS(busy_before_open));
    expected = stream[at].taken;
    assert(expected == first);
    stream[at].taken++;
    stream[at].open = true;
    if
    :: first >= stream[at].replayed_until -> assert(executed[first] == 0); executed[first] = 1
    :: else /* it gets 502 */
    fi
}

inline seal(message) {
    mark_stream_busy(HAS(busy_before_seal));
    frames_left--;
    if
    :: link_exposes -> reveal(stream[at].written)
    :: else
    fi;
    down ! message, stream[at].written, stream[at].taken;
    stream[at].written++;
    stream[at].open = (message == records)
}

#define MAY_SEAL (linked && stream[at].open && frames_left > 0)

active proctype dagents() {
    stream[0].epoch = 1;
end:
    do
    :: d_step { up ? [attach, _] -> take_attach() }
    :: d_step { up ? [reattach, _] -> take_reattach() }
    :: d_step { linked && up ? [request, _] -> take_request() }
    :: d_step { MAY_SEAL -> seal(records) }
    :: d_step { MAY_SEAL -> seal(rest) }
    :: d_step { stream[0].epoch != 0 && stream_slot.epoch == 0 -> copy(stream_slot, stream[0]) }
    od
}

inline take_records() {
    down ? kind, first, second;
    mark_flow_busy(true);
    if
    :: !link_exposes -> reveal(first)
    :: else
    fi;
    expected = expected_by_client;
    assert(expected == first);
    expected_by_client++;
    received = first + 1;
    stale = (kind == records || second < kept_from);
    if
    :: !stale -> cursor_read = second; cursor_write = received; kept_from = second
    :: else
    fi
}

inline take_reattached() {
    down ? reattached, first, second;
    mark_flow_busy(true);
    sent = (HAS(rewind) && first >= kept_from -> first : sent);
    exposed = false;
    phase = attached
}

inline lose_link() {
    losses_left--;
    do
    :: len(up) > 0 -> up ? kind, first
    :: len(down) > 0 -> down ? kind, first, second
    :: else -> break
    od;
    exposed = (exposed && HAS(lasting_exposure)) || (link_exposes && sent != cursor_read);
    link_exposes = false;
    linked = false;
    phase = unlinked
}

inline fail_over(dagent, exposing) {
    mark_flow_busy(HAS(busy_before_attach));
    at = dagent;
    link_exposes = exposing;
    seen_until = (sent > seen_until -> sent : seen_until);
    sent = cursor_read;
    epoch++;
    phase = attached;
    up ! attach, 0
}

inline send_reattach(exposing) {
    link_exposes = exposing;
    phase = reattaching;
    up ! reattach, 0
}

inline save_flow() {
    flow_slot.saved = true; flow_slot.at = at; flow_slot.epoch = epoch;
    flow_slot.sent = sent; flow_slot.received = received
}

/* The next process has no cursor, and none of the client's records. */
inline crash_gagent() {
    lose_link();
    at = flow_slot.at;
    epoch = flow_slot.epoch;
    received = flow_slot.received;
    kept_from = flow_slot.sent; sent = kept_from; has_read = kept_from; seen_until = kept_from;
    uncounted = sent_by_client - has_read;
    stale = true;
    exposed = false
}

inline crash_dagent() {
    if
    :: at == 0 -> lose_link()
    :: else -> losses_left--
    fi;
    copy(stream[0], stream_slot)
}

#define MAY_FAIL_OVER (phase == unlinked && !stale && !exposed && kept_from == cursor_read && epoch < LOSSES)
#define MAY_LOSE (phase != reset && losses_left > 0)

active proctype gagent() {
    stream[0].epoch == 1;
    if
    :: link_exposes = true
    :: skip
    fi;
end:
    do
    :: d_step {
        phase == attached && has_read == sent && sent_by_client < REQUESTS ->
        mark_flow_busy(HAS(busy_before_read)); sent_by_client++; has_read++
    }
    :: d_step { phase == attached && sent < has_read -> up ! request, sent + uncounted; sent++ }
    :: d_step { phase == attached && kept_from < sent -> kept_from = sent } /* it keeps only so much */
    :: d_step { phase != reset && !flow_slot.saved && has_read == sent -> save_flow() }
    :: d_step { phase == attached && (down ? [records, _, _] || down ? [rest, _, _]) -> take_records() }
    :: d_step { down ? [reattached, _, _] -> take_reattached() }
    :: d_step { down ? [miss, _, _] -> down ? kind, first, second; link_exposes = false; phase = unlinked }
    :: d_step { phase == unlinked && stream[at].epoch != 0 -> send_reattach(false) }
    :: d_step { phase == unlinked && stream[at].epoch != 0 -> send_reattach(true) }
    :: d_step { MAY_FAIL_OVER -> fail_over(0, false) }
    :: d_step { MAY_FAIL_OVER -> fail_over(0, true) }
    :: d_step { MAY_FAIL_OVER -> fail_over(1, false) }
    :: d_step { MAY_FAIL_OVER -> fail_over(1, true) }
    :: d_step { MAY_LOSE && phase != unlinked -> lose_link() }
    :: d_step { MAY_LOSE && flow_slot.saved -> crash_gagent() }
    :: d_step { MAY_LOSE -> crash_dagent() }
    od
}
