/* A flow at its HAgent. All that is sent there is kept, until the HAgent says how much the handshake took. */
#include "gagent/core/internal.h"

#define HANDSHAKE_INPUT_MAX (96 * KIB)
enum { HELLO_WAIT_MS = 2000 };

DEFINE_LIMIT_COUNTER(over_rate, "max_handshake_rate")
DEFINE_LIMIT_COUNTER(over_size, "handshake_size")
DEFINE_COUNTER(unserved, "cssl_unserved_connections_total", "",
               "Connections refused because no HAgent or no DAgent could take them.")
DEFINE_COUNTER(retries, "cssl_handshake_retries_total", "", "Hellos that were given to another HAgent.")

static void refuse(struct flow *flow) {
    flow_close(flow, BYTES_LITERAL("\x15\x03\x03\x00\x02\x02\x50")); /* a fatal internal_error, RFC 8446, 6 */
}

static bool within_rate(struct dispatcher *dispatcher) {
    uint32_t rate = dispatcher->settings.handshake_rate;
    if (rate == 0)
        return true;
    struct shared_limits *limits = dispatcher->limits;
    pthread_mutex_lock(&limits->lock);
    bool within = token_bucket_take(&limits->handshakes, (struct token_rate){ rate, rate },
                                    dispatcher_shared_ms(dispatcher));
    pthread_mutex_unlock(&limits->lock);
    return within;
}

static struct run next_run(struct flow *flow) {
    struct run run = dispatch_run(flow, flow_unsent(flow), TO_HAGENT,
                                  HANDSHAKE_INPUT_MAX - MIN(flow->kept_sent, HANDSHAKE_INPUT_MAX));
    flow->kept_sent += (uint32_t)run.records.len;
    return run;
}

static void send_to_hagent(struct flow *flow) {
    bool has_dagent = dispatcher_has(flow->dispatcher, ROLE_DAGENT);
    struct peer_link *link = has_dagent ? peer_link_choose(flow, ROLE_HAGENT, FIT_LEAVING) : NULL;
    if (!link) {
        metric_add(&unserved, 1);
        log_warning(LOG_CONN "handshake failed for %s: no %s can take it; see `cssl status`; listener=%s",
                    flow_number(flow), ip_port_format(&flow->client).text, has_dagent ? "HAgent" : "DAgent",
                    flow->listener->name);
        refuse(flow);
        return;
    }
    log_debug(LOG_CONN "handshake at hagent %s", flow_number(flow), link->channel->peer.name);
    peer_link_take(link, flow);
    flow_set_state(flow, FLOW_HELLO_SENT);
    flow->kept_sent = 0;
    struct msg_handshake_begin begin = { flow_number(flow), bytes_of_text(flow->listener->name), flow->client,
                                         flow->local };
    msg_handshake_begin_send(link->channel, &begin, next_run(flow).records);
}

void handshake_expect_links(struct dispatcher *dispatcher) {
    dispatcher->hellos_wait_until_ms = dispatcher->scheduler->now_ms + HELLO_WAIT_MS;
}

static bool hello_may_wait(const struct flow *flow) {
    return flow_now_ms(flow) < flow->dispatcher->hellos_wait_until_ms;
}

void handshake_start(struct flow *flow) {
    struct dispatcher *dispatcher = flow->dispatcher;
    if (list_linked(&flow->on_link)) /* it waits until the links are next reviewed */
        return;
    if (dispatch_run(flow, flow_unsent(flow), TO_HAGENT, 1).refused) {
        flow_reject_record(flow, ALERT_UNEXPECTED_MESSAGE, "no hello first");
    } else if (hello_may_wait(flow) &&
               !(dispatcher_has(dispatcher, ROLE_HAGENT) && dispatcher_has(dispatcher, ROLE_DAGENT))) {
        list_append(&dispatcher->waiting, &flow->on_link);
    } else if (!within_rate(dispatcher)) {
        metric_add(&over_rate, 1);
        log_warning(LOG_CONN "handshake failed for %s: past max_handshake_rate; listener=%s",
                    flow_number(flow), ip_port_format(&flow->client).text, flow->listener->name);
        refuse(flow);
    } else {
        send_to_hagent(flow);
    }
}

/* Only the HAgent has the keys for an alert now, and libssl sends the right one when it meets such a record.
 */
static struct bytes bad_record_for(enum tls_alert alert) {
    return alert == ALERT_RECORD_OVERFLOW ? BYTES_LITERAL("\x17\3\3\xff\xff")
                                          : BYTES_LITERAL("\x63\3\3\0\1\0");
}

void handshake_forward(struct flow *flow) {
    if (flow->input != CLIENT_SENDING && flow->state == FLOW_HELLO_SENT) {
        flow_cut(flow, "the client left before the server's hello");
        return;
    }
    struct run run = next_run(flow);
    struct bytes unsent = flow_unsent(flow);
    /* Application data may well be a request behind Finished, which the DAgent will get. */
    if (flow->kept_sent >= HANDSHAKE_INPUT_MAX && unsent.len > 0 &&
        unsent.at[0] != CONTENT_APPLICATION_DATA) {
        metric_add(&over_size, 1);
        flow_reject_input(flow, "a handshake that is too long");
        flow_finish(flow);
        return;
    }
    bool last = flow->input != CLIENT_SENDING && flow->input_reported == CLIENT_SENDING;
    bool rejected = last && flow->alert != 0;
    if (run.count > 0 || last)
        msg_handshake_up_send(flow->link->channel,
                              &(struct msg_handshake_up){ flow_number(flow), last && !rejected },
                              run.records);
    if (rejected)
        msg_handshake_up_send(flow->link->channel, &(struct msg_handshake_up){ flow_number(flow), true },
                              bad_record_for(flow->alert));
    if (last)
        flow->input_reported = CLIENT_ENDED;
}

static void try_another(struct flow *flow) {
    metric_add(&retries, 1);
    send_to_hagent(flow);
}

/* A new process may have linked to us sooner than to the other agents, or not yet. */
static void try_later(struct flow *flow) {
    flow_set_state(flow, FLOW_HELLO);
    flow->tried = 0;
    flow->kept_sent = 0;
    list_append(&flow->dispatcher->waiting, &flow->on_link);
}

void handshake_on_link_lost(struct flow *flow) {
    if (flow->state == FLOW_HANDSHAKE)
        flow_cut(flow, "its HAgent was lost in mid-handshake");
    else if (hello_may_wait(flow) && !peer_link_exists(flow, ROLE_HAGENT, FIT_LEAVING))
        try_later(flow);
    else
        try_another(flow);
}

static bool on_record_boundary(const struct flow *flow, uint32_t consumed) {
    struct bytes taken = bytes_first(buffer_bytes(&flow->kept), consumed);
    for (struct record record; record_take(&taken, &record) == RECORD_WHOLE;)
        ;
    return consumed <= flow->kept_sent && taken.len == 0;
}

static void hand_over(struct flow *flow, const struct msg_handshake_done *done, struct bytes last_records) {
    flow->hagent = flow->link->channel->peer.name_hash;
    peer_link_leave(flow);
    flow->id = done->id;
    flow->protocol = done->movable ? PROTOCOL_HTTP1 : done->http2 ? PROTOCOL_HTTP2 : PROTOCOL_OPAQUE;
    flow_set_state(flow, FLOW_WAITING);
    if (!on_record_boundary(flow, done->consumed) || !buffer_append(&flow->replicas, done->replicas)) {
        flow_cut(flow, "the handover is off a record's boundary, or memory is short");
        return;
    }
    buffer_consume(&flow->kept, done->consumed);
    buffer_trim(&flow->kept);
    flow->cursor = done->cursor;
    flow->kept_from = flow->sent_until = flow->seen_until = done->cursor.read.count;
    flow->kept_sent = 0;
    flow->tried = 0;
    flow->lacking = peer_links_lacking(flow->dispatcher, done->pushed_to);
    /* With a request waiting, TLS 1.3's ticket can share a packet with the response. */
    output_send(flow, last_records, flow->tls13 && buffer_len(&flow->kept) > 0);
    if (flow->state == FLOW_WAITING)
        move_attach(flow);
}

static void on_failed(struct flow *flow, bool retry, struct bytes alert) {
    flow->tried |= flow->link->bit;
    peer_link_leave(flow);
    if (retry && flow->state == FLOW_HELLO_SENT && peer_link_exists(flow, ROLE_HAGENT, FIT_IN_RESERVE))
        try_another(flow);
    else if (retry && flow->state == FLOW_HELLO_SENT && hello_may_wait(flow))
        try_later(flow);
    else if (retry)
        refuse(flow);
    else
        flow_close(flow, alert);
}

bool handshake_on_frame(struct dispatcher *dispatcher, struct peer_link *link, const struct frame *frame) {
    if (dispatcher->after_hagent)
        deferred_schedule(dispatcher->scheduler, dispatcher->after_hagent);
    struct reader fields = reader_of(frame->fields);
    struct flow *flow = peer_link_flow(dispatcher, link, take_u64(&fields));
    if (frame->type == MSG_HANDSHAKE_DOWN) {
        struct msg_handshake_down down;
        if (!msg_handshake_down_decode(frame->fields, &down))
            return false;
        if (flow) {
            if (frame->payload.len > 0 && flow->state == FLOW_HELLO_SENT)
                flow_set_state(flow, FLOW_HANDSHAKE);
            flow->tls13 = flow->tls13 || down.tls13;
            output_send(flow, frame->payload, false);
        }
    } else if (frame->type == MSG_HANDSHAKE_DONE) {
        struct msg_handshake_done done;
        if (!msg_handshake_done_decode(frame->fields, &done))
            return false;
        if (flow)
            hand_over(flow, &done, frame->payload);
        else
            lease_release(dispatcher, done.id, done.replicas);
    } else if (frame->type == MSG_HANDSHAKE_FAILED) {
        struct msg_handshake_failed failed;
        if (!msg_handshake_failed_decode(frame->fields, &failed))
            return false;
        if (flow)
            on_failed(flow, failed.retry, frame->payload);
    }
    if (flow)
        flow_advance(flow);
    return true;
}
