#include "gagent/core/snapshot.h"

#include "gagent/core/internal.h"

/* Release 0.1.0 defined this encoding of the states, so these numbers never change. */
enum saved_phase {
    SAVED_PROXY_HEADER,
    SAVED_HELLO,
    SAVED_HANDSHAKE,
    SAVED_WAITING,
    SAVED_DATA,
    SAVED_CLOSING
};

enum saved_flag {
    SAVED_ANSWERED = 1 << 0,
    SAVED_TLS13 = 1 << 1,
    SAVED_HAS_SESSION = 1 << 2,
    SAVED_HTTP1 = 1 << 3,
    SAVED_CONFIRMED = 1 << 4,
    SAVED_OUTPUT_SINCE_REST = 1 << 5,
    SAVED_DETACHING = 1 << 6,
    SAVED_ASKED_TO_LEAVE = 1 << 7,
    SAVED_ASKED_TO_CLOSE = 1 << 8,
    SAVED_TOLD_ENDED = 1 << 9,
    SAVED_TOLD_GONE = 1 << 10,
    SAVED_WRITE_FAILED = 1 << 11,
    SAVED_FIN_DUE = 1 << 12,
    SAVED_FIN_SENT = 1 << 13,
    SAVED_RESET_DUE = 1 << 14,
    /* Release 0.1.0 takes these two for attached flows. It cuts one that has no link, and a record that it
     * fails to send again ends the other at the DAgent. */
    SAVED_UNLINKED = 1 << 15,
    SAVED_REATTACHING = 1 << 16,
    SAVED_EXPOSED = 1 << 17,
    SAVED_RESTORED = 1 << 18,
};

struct encoding { /* of one value of an enum; the first row whose flags are all set decodes it */
    uint8_t value, phase;
    uint32_t flags;
};

static const struct encoding states[] = {
    { FLOW_PROXY_HEADER, SAVED_PROXY_HEADER, 0 },
    { FLOW_HELLO, SAVED_HELLO, 0 },
    { FLOW_HANDSHAKE, SAVED_HANDSHAKE, SAVED_ANSWERED },
    { FLOW_HELLO_SENT, SAVED_HANDSHAKE, 0 },
    { FLOW_WAITING, SAVED_WAITING, SAVED_HAS_SESSION },
    { FLOW_UNLINKED, SAVED_DATA, SAVED_HAS_SESSION | SAVED_CONFIRMED | SAVED_UNLINKED },
    { FLOW_REATTACHING, SAVED_DATA, SAVED_HAS_SESSION | SAVED_CONFIRMED | SAVED_REATTACHING },
    { FLOW_ATTACHED, SAVED_DATA, SAVED_HAS_SESSION | SAVED_CONFIRMED },
    { FLOW_ATTACHING, SAVED_DATA, SAVED_HAS_SESSION },
    { FLOW_CLOSING, SAVED_CLOSING, 0 },
};

/* The flags of each value of the smaller enums. The last value whose flags are all set is the one saved. */
static const uint32_t detach_flags[] = {
    [DETACH_DECLINED] = SAVED_ASKED_TO_LEAVE, [DETACH_PENDING] = SAVED_DETACHING
};
static const uint32_t reported_flags[] = {
    [CLIENT_ENDED] = SAVED_TOLD_ENDED, [CLIENT_GONE] = SAVED_TOLD_GONE
};
static const uint32_t output_flags[] = { [OUTPUT_FIN_DUE] = SAVED_FIN_DUE,
                                         [OUTPUT_FIN_SENT] = SAVED_FIN_DUE | SAVED_FIN_SENT,
                                         [OUTPUT_FAILED] = SAVED_WRITE_FAILED };

static uint8_t value_of(const uint32_t *flags_of_value, size_t count, uint32_t flags) {
    uint8_t value = (uint8_t)(count - 1);
    while (value > 0 && flags_of_value[value] & ~flags)
        value--;
    return value;
}

static void save_states(const struct flow *flow, struct msg_upgrade_flow *message) {
    for (const struct encoding *row = states; row < states + ARRAY_LEN(states); row++) {
        if (row->value == flow->state) {
            message->phase = row->phase;
            message->flags = row->flags;
        }
    }
    message->flags |=
        detach_flags[flow->detach] | reported_flags[flow->input_reported] | output_flags[flow->output_state] |
        (flow->tls13 ? SAVED_TLS13 : 0) | (flow->protocol == PROTOCOL_HTTP1 ? SAVED_HTTP1 : 0) |
        (flow->cursor_state != CURSOR_AT_REST ? SAVED_OUTPUT_SINCE_REST : 0) |
        (flow->close_requested ? SAVED_ASKED_TO_CLOSE : 0) | (flow->reset_due ? SAVED_RESET_DUE : 0) |
        (flow->exposed ? SAVED_EXPOSED : 0) | (flow->restored ? SAVED_RESTORED : 0);
}

static bool restore_states(struct flow *flow, const struct msg_upgrade_flow *message) {
    uint32_t flags = message->flags;
    const struct encoding *row = states;
    while (row->phase != message->phase || row->flags & ~flags)
        if (++row == states + ARRAY_LEN(states))
            return false;
    flow->state = row->value; /* not a transition: the flow has been in this state all along */
    flow->dispatcher->unanswered_hellos += flow->state == FLOW_HELLO_SENT;
    flow->input = message->input;
    flow->detach = value_of(detach_flags, ARRAY_LEN(detach_flags), flags);
    flow->input_reported = value_of(reported_flags, ARRAY_LEN(reported_flags), flags);
    flow->output_state = value_of(output_flags, ARRAY_LEN(output_flags), flags);
    flow->tls13 = flags & SAVED_TLS13;
    flow->protocol = flags & SAVED_HTTP1 ? PROTOCOL_HTTP1 : message->http2 ? PROTOCOL_HTTP2 : PROTOCOL_OPAQUE;
    flow->cursor_state =
        flags & SAVED_OUTPUT_SINCE_REST ? MAX(message->cursor_state, CURSOR_STALE) : CURSOR_AT_REST;
    flow->close_requested = flags & SAVED_ASKED_TO_CLOSE;
    flow->reset_due = flags & SAVED_RESET_DUE;
    flow->exposed = flags & SAVED_EXPOSED;
    flow->restored = flags & SAVED_RESTORED;
    return message->input <= CLIENT_GONE && message->cursor_state <= CURSOR_BASE_LOST;
}

static bool flow_has_checkpoint(const struct flow *flow) {
    return flow->base.len > 0 || flow->checkpoint.len > CHECKPOINT_OVERHEAD;
}

bool flow_save_checkpoint(const struct flow *flow, struct bytes parts[UPGRADE_MESSAGE_PARTS]) {
    parts[0] = sealed_part_bytes(flow->base);
    parts[1] = sealed_part_bytes(flow->checkpoint);
    parts[2] = parts[3] = NO_PAYLOAD;
    return flow_has_checkpoint(flow);
}

bool flow_restore_checkpoint(struct dispatcher *dispatcher, uint64_t number,
                             const struct bytes parts[UPGRADE_MESSAGE_PARTS]) {
    struct idmap_node *node = idmap_find(&dispatcher->flows, number);
    return !node || checkpoint_store(CONTAINER_OF(node, struct flow, by_number), &parts[0], parts[1]);
}

void flow_save(const struct flow *flow, struct msg_upgrade_flow *message,
               struct bytes parts[UPGRADE_MESSAGE_PARTS]) {
    *message = (struct msg_upgrade_flow){
        .number = flow_number(flow),
        .link = flow->link ? (uintptr_t)flow->link->channel : 0,
        .listener = bytes_of_text(flow->listener->name),
        .handshake_timeout = flow->listener->handshake_timeout,
        .idle_timeout = flow->listener->idle_timeout,
        .stream_timeout = flow->listener->stream_timeout,
        .client = flow->client,
        .local = flow->local,
        .input = flow->input,
        .attach_kind = flow->attach_kind,
        .id = flow->id,
        .hagent = flow->hagent,
        .epoch = flow->epoch,
        .cursor = flow->cursor,
        .kept_from = flow->kept_from,
        .sent_until = flow->sent_until,
        .seen_until = flow->seen_until,
        .kept_sent = flow->kept_sent,
        .credit = (uint32_t)flow->credit,
        /* A successor of release 0.1.0 assumes a window of WINDOW, and so owes the difference too. */
        .credit_owed = (uint32_t)MAX(flow->window.owed + (int32_t)WINDOW - (int32_t)flow->window.size, 0),
        .window = flow->window.adaptive ? flow->window.size : 0,
        .window_peak = flow->window.peak,
        .window_owed = (uint32_t)flow->window.owed,
        .last_batch = flow->path.last_batch,
        .successor = flow->state == FLOW_UNLINKED ? flow->unlinked.node : flow->successor,
        .received = flow->received,
        .attach_epoch = flow->attach_epoch,
        .link_index = flow->link_index,
        .silent_ms = flow_now_ms(flow) - flow->active_ms,
        .http2 = flow->protocol == PROTOCOL_HTTP2,
        .cursor_state = flow->cursor_state,
        .failovers = flow->failovers,
        .signature = flow_has_checkpoint(flow) ? NO_PAYLOAD : sealed_part_bytes(flow->checkpoint),
    };
    save_states(flow, message);
    parts[0] = buffer_bytes(&flow->partial);
    parts[1] = buffer_bytes(&flow->kept);
    parts[2] = buffer_bytes(&flow->output);
    parts[3] = buffer_bytes(&flow->replicas);
}

static void restore_window(struct flow *flow, const struct msg_upgrade_flow *message) {
    if (message->window == 0) {
        flow->window = (struct window){ .size = WINDOW, .owed = (int32_t)message->credit_owed };
        flow->window.peak = MIN(message->window_peak, WINDOW_MAX) & INT32_MAX;
        return;
    }
    window_resume(&flow->window, &flow->dispatcher->windows, message->window, message->window_peak);
    flow->window.owed = (int32_t)message->window_owed;
}

bool flow_restore(struct flow *flow, const struct msg_upgrade_flow *message,
                  const struct bytes parts[UPGRADE_MESSAGE_PARTS]) {
    if (parts[0].len > RECORD_MAX || message->kept_sent > parts[1].len || !restore_states(flow, message))
        return false;
    flow->client = message->client;
    flow->local = message->local;
    flow->attach_kind = message->attach_kind;
    flow->id = message->id;
    flow->hagent = message->hagent;
    flow->epoch = message->epoch;
    flow->cursor = message->cursor;
    flow->kept_from = message->kept_from;
    flow->sent_until = message->sent_until;
    flow->seen_until = message->seen_until;
    flow->kept_sent = message->kept_sent;
    flow->credit = (int32_t)message->credit;
    flow->path.last_batch = message->last_batch;
    restore_window(flow, message);
    flow->successor = message->successor;
    if (flow->state == FLOW_UNLINKED) {
        flow->unlinked.node = (uint32_t)message->successor;
        flow->unlinked.since_ms = (uint32_t)flow_now_ms(flow);
    }
    /* Release 0.1.0 passes neither. A count that is too low can only make a reattach fail. */
    flow->received = MAX(message->received, message->cursor.write.count);
    flow->attach_epoch = message->attach_epoch ? message->attach_epoch : message->epoch;
    flow->link_index = message->link_index;
    flow->failovers = message->failovers;
    flow->active_ms = flow_now_ms(flow) - message->silent_ms; /* it may wrap; differences do not */
    return buffer_append(&flow->partial, parts[0]) && buffer_append(&flow->kept, parts[1]) &&
           buffer_append(&flow->output, parts[2]) && buffer_append(&flow->replicas, parts[3]) &&
           checkpoint_store(flow, NULL, message->signature) &&
           (flow->state == FLOW_PROXY_HEADER || flow->restored || client_admit(flow, true));
}
