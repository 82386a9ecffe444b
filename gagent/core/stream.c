/* A flow at its DAgent: records each way under credit, and the cursor. */
#include "gagent/core/internal.h"

/* Records sent while a response is under way matter only to a client that pipelines, and an idle WebSocket
 * should not hold much. */
#define KEPT_DURING_RESPONSE_MAX (4 * KIB)
/* An HTTP/2 connection must outlive a crash in the midst of an upload too, so all that is in flight is kept.
 */
#define KEPT_HTTP2_MAX (WINDOW_MAX + WINDOW_SLACK)

void stream_request(struct flow *flow, enum request_kind kind) {
    msg_request_send(flow_channel(flow, 0),
                     &(struct msg_request){ .stream = flow_number(flow),
                                            .kind = (uint8_t)kind,
                                            .alert = kind == REQUEST_INPUT_CUT ? flow->alert : 0 },
                     NO_PAYLOAD);
}

void stream_ask_to_close(struct flow *flow) {
    if (flow->close_requested || flow->detach == DETACH_PENDING)
        return;
    flow->close_requested = true;
    stream_request(flow, REQUEST_CLOSE);
}

static bool is_congested(const struct flow *flow) {
    return stream_path_congested(&flow->path, flow->link->channel, flow_now_ms(flow));
}

/* A channel that has failed drops what it is given until the end of the turn, and the stream could not go on
 * then. */
bool stream_may_send(const struct flow *flow) {
    return flow->credit > 0 && flow->detach != DETACH_PENDING && flow->attach_kind != ATTACH_INPUT_LOST &&
           !is_congested(flow) && !flow->link->channel->failure;
}

/* Until the DAgent has confirmed the session all must be kept, and the first window bounds that. */
static bool worth_keeping(const struct flow *flow, size_t len) {
    if (flow->state == FLOW_ATTACHING)
        return true;
    if (flow->protocol == PROTOCOL_HTTP2) /* even after a gap, since the next base may lie beyond the gap */
        return len <= KEPT_HTTP2_MAX && checkpoint_fits(flow, flow->base.len, flow->checkpoint.len, len);
    return flow->protocol == PROTOCOL_HTTP1 && !flow_lost_input(flow) &&
           len <= (flow_cursor_is_stale(flow) ? KEPT_DURING_RESPONSE_MAX : KEPT_MAX);
}

static void forget_sent(struct flow *flow) {
    buffer_consume(&flow->kept, flow->kept_sent);
    buffer_trim(&flow->kept);
    flow->kept_sent = 0;
    flow->kept_from = flow->sent_until;
}

static void count_sent(struct flow *flow, struct run run) {
    flow->credit -= (int32_t)run.records.len;
    flow->sent_until += run.count;
    /* After a miss the flow may attach on this link again, so until then nothing of it takes the bulk link.
     */
    if (flow->state == FLOW_ATTACHED)
        stream_path_count(&flow->path, run.records.len, flow_now_ms(flow));
}

void stream_sent_directly(struct flow *flow, struct channel *channel, struct run run) {
    channel_send_next_bare(channel, run.records.len); /* they have crossed the internet already */
    msg_records_up_commit(channel, &(struct msg_records_up){ flow_number(flow) }, run.records.len);
    count_sent(flow, run);
    if (!worth_keeping(flow, flow->kept_sent + run.records.len))
        forget_sent(flow);
    else if (buffer_append(&flow->kept, run.records))
        flow->kept_sent += (uint32_t)run.records.len;
    else
        flow_cut(flow, "out of memory");
}

/* False if it sent nothing. */
static bool send_unsent(struct flow *flow) {
    struct run run =
        dispatch_run(flow, flow_unsent(flow), TO_DAGENT, MIN((size_t)flow->credit, CLIENT_READ_MAX));
    if (run.count > 0) {
        struct channel *channel = flow_channel(flow, 1);
        channel_send_next_bare(channel, run.records.len);
        msg_records_up_send(channel, &(struct msg_records_up){ flow_number(flow) }, run.records);
    }
    count_sent(flow, run);
    flow->kept_sent += (uint32_t)run.records.len;
    if (run.refused) {
        flow->kept.end -= (uint32_t)flow_unsent(flow).len;
        flow_reject_record(flow, ALERT_UNEXPECTED_MESSAGE, "a ChangeCipherSpec after the handshake");
    }
    return run.count > 0;
}

void stream_forward(struct flow *flow) {
    while (flow_unsent(flow).len > 0 && stream_may_send(flow) && send_unsent(flow))
        ;
    if (flow->kept_sent > 0 && !worth_keeping(flow, flow->kept_sent))
        forget_sent(flow);
    checkpoint_account(flow);
    if (is_congested(flow))
        blocked_streams_add(&flow->link->blocked, &flow->blocked, &flow->path);
    else if (flow->credit <= 0)
        flow->path.waiting = true;
    if (flow->input == flow->input_reported || flow_unsent(flow).len > 0 || flow->detach == DETACH_PENDING)
        return;
    flow->input_reported = flow->input;
    stream_request(flow, flow->input == CLIENT_GONE ? REQUEST_INPUT_CUT : REQUEST_INPUT_END);
}

static void confirm(struct flow *flow) {
    if (flow->state == FLOW_ATTACHING)
        flow_set_state(flow, FLOW_ATTACHED);
    flow->tried = 0;
}

static void on_cursor(struct flow *flow, const struct tls_cursor *cursor, bool at_rest,
                      const struct bytes *base, struct bytes state) {
    if (!checkpoint_take(flow, cursor, at_rest ? CURSOR_AT_REST : CURSOR_CHECKPOINT, base, state) || !at_rest)
        return;
    stream_path_rest(&flow->path);
    if (flow->detach == DETACH_DECLINED)
        flow->detach = DETACH_NONE;
    move_if_unfit(flow);
}

static void confirm_key(struct flow *flow, uint32_t generation) {
    if (generation <= flow->confirmed_generation || !flow->link->channel->allows_bare)
        return;
    flow->confirmed_generation = generation;
    msg_key_confirmed_send(flow->link->channel, &(struct msg_key_confirmed){ flow_number(flow), generation },
                           NO_PAYLOAD);
}

static void on_records_down(struct flow *flow, const struct msg_records_down *down, struct bytes records) {
    confirm(flow);
    if (records.len > 0)
        flow->failovers = 0;
    if (records.len > 0 && !flow_cursor_is_stale(flow))
        flow->cursor_state = CURSOR_STALE;
    if (down->then == THEN_END || down->then == THEN_CUT) {
        peer_link_leave(flow);
        if (down->then == THEN_END)
            flow_close(flow, records);
        else
            flow_cut(flow, "its DAgent cut it");
        return;
    }
    flow->received = down->cursor.write.count;
    confirm_key(flow, down->cursor.write.generation);
    output_send(flow, down->first, true);
    if (flow_at_dagent(flow))
        output_send(flow, records, down->then == THEN_FIN);
    if (down->then == THEN_FIN)
        output_end(flow);
    else if (flow_at_dagent(flow) && down->then == THEN_REST)
        on_cursor(flow, &down->cursor, true, &NO_PAYLOAD, down->state);
    else if (flow_at_dagent(flow) && down->state.len > 0)
        on_cursor(flow, &down->cursor, false, NULL, down->state);
}

bool stream_on_frame(struct dispatcher *dispatcher, struct peer_link *link, const struct frame *frame) {
    struct reader fields = reader_of(frame->fields);
    struct flow *flow = peer_link_flow(dispatcher, link, take_u64(&fields));
    if (!flow) /* it has ended or moved; only its present DAgent may write to the client */
        return true;
    if (flow->state == FLOW_REATTACHING)
        return reattach_on_frame(flow, frame);
    if (frame->type == MSG_RECORDS_DOWN) {
        struct msg_records_down down;
        if (!msg_records_down_decode(frame->fields, &down))
            return false;
        on_records_down(flow, &down, frame->payload);
    } else if (frame->type == MSG_CHECKPOINT) {
        struct msg_checkpoint checkpoint;
        if (!msg_checkpoint_decode(frame->fields, &checkpoint) ||
            frame->payload.len > CHECKPOINT_BASE_MAX + CHECKPOINT_OVERHEAD)
            return false;
        confirm(flow);
        on_cursor(flow, &checkpoint.cursor, checkpoint.at_rest, &frame->payload, checkpoint.state);
    } else if (frame->type == MSG_CREDIT || frame->type == MSG_REVOKE_CREDIT) {
        struct msg_credit credit; /* a revocation has the same shape */
        if (!msg_credit_decode(frame->fields, &credit))
            return false;
        confirm(flow);
        flow->credit =
            credit_add(flow->credit, frame->type == MSG_CREDIT ? credit.bytes : -(int64_t)credit.bytes);
    } else if (frame->type == MSG_ANSWER) {
        struct msg_answer answer;
        if (!msg_answer_decode(frame->fields, &answer))
            return false;
        move_on_answer(flow, &answer);
    }
    flow_advance(flow);
    return true;
}
