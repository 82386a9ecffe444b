/* A flow's life: its timer, and the ways in which it ends. */
#include "gagent/core/internal.h"

enum {
    LINGER_POLL_MS = 1000,
    LINGER_MS = 5000,        /* for the client's FIN, once it has acknowledged all */
    FIRST_REQUEST_MS = 1000, /* what a drain allows a new connection before it counts as idle */
};

DEFINE_GAUGE(connections, "cssl_connections", "", "Client connections that are open.")
DEFINE_LIMIT_COUNTER(handshake_timeouts, "handshake_timeout")
DEFINE_LIMIT_COUNTER(idle_timeouts, "idle_timeout")
DEFINE_LIMIT_COUNTER(stream_timeouts, "stream_timeout")

static void leave_agent(struct flow *flow) {
    if (flow->link && flow_at_hagent(flow))
        msg_handshake_abort_send(flow->link->channel, &(struct msg_handshake_abort){ flow_number(flow) },
                                 NO_PAYLOAD);
    if (flow_has_stream(flow))
        stream_request(flow, REQUEST_ABORT);
    peer_link_leave(flow);
    if (flow_has_session(flow))
        lease_release(flow->dispatcher, flow->id, buffer_bytes(&flow->replicas));
    buffer_free(&flow->partial);
    buffer_free(&flow->kept);
    buffer_free(&flow->replicas);
    flow->kept_sent = 0;
    checkpoint_store(flow, &NO_PAYLOAD, NO_PAYLOAD);
}

void flow_finish(struct flow *flow) {
    if (flow->state == FLOW_GONE)
        return;
    struct dispatcher *dispatcher = flow->dispatcher;
    leave_agent(flow);
    flow_set_state(flow, FLOW_GONE);
    flow->input = CLIENT_GONE;
    output_drop(flow);
    timer_cancel(&flow->timer);
    idmap_remove(&dispatcher->flows, &flow->by_number);
    list_append(&dispatcher->gone, &flow->on_link);
    deferred_schedule(dispatcher->scheduler, &dispatcher->reap);
}

void flows_reap(struct deferred *deferred) {
    struct dispatcher *dispatcher = CONTAINER_OF(deferred, struct dispatcher, reap);
    for (struct list *node; (node = list_pop(&dispatcher->gone));) {
        struct flow *flow = CONTAINER_OF(node, struct flow, on_link);
        listener_settings_unref(flow->listener);
        metric_add(&connections, -1);
        slot_free(dispatcher->slots, &flow->slot);
        client_close(flow, flow->reset_due);
    }
}

void flow_cut(struct flow *flow, const char *why) {
    if (flow->state == FLOW_GONE)
        return;
    log_debug(LOG_CONN "cut: %s", flow_number(flow), why);
    flow->reset_due = true;
    flow_finish(flow);
}

void flow_close(struct flow *flow, struct bytes last_bytes) {
    if (flow->state == FLOW_GONE)
        return;
    log_debug(LOG_CONN "closing", flow_number(flow));
    if (flow->alert != 0) { /* a reset could destroy the alert, so further input is read and dropped */
        flow->input = CLIENT_SENDING;
        flow->reset_due = false;
    }
    leave_agent(flow);
    flow_set_state(flow, FLOW_CLOSING);
    output_end(flow);
    output_send(flow, last_bytes, true); /* the FIN follows at once, and can share its packet */
}

static void send_fin_if_due(struct flow *flow) {
    if (buffer_len(&flow->output) > 0)
        return;
    /* While the client may still send, closing could cause a reset, which would cut the reply short. */
    if (flow->state == FLOW_CLOSING &&
        (flow->input != CLIENT_SENDING || flow->output_state == OUTPUT_FAILED)) {
        flow_finish(flow);
    } else if (flow->output_state == OUTPUT_FIN_DUE) {
        slot_mark_busy(flow->slot);
        flow->output_state = OUTPUT_FIN_SENT;
        client_send_fin(flow);
    }
}

void flow_advance(struct flow *flow) {
    if (flow->state <= FLOW_HELLO && flow->input != CLIENT_SENDING)
        flow_finish(flow); /* no handshake can end without the client */
    if (flow->state == FLOW_HELLO && buffer_len(&flow->kept) > 0)
        handshake_start(flow);
    if (flow_at_hagent(flow))
        handshake_forward(flow);
    if (flow_at_dagent(flow))
        stream_forward(flow);
    if (flow->state != FLOW_GONE)
        send_fin_if_due(flow);
    if (flow->state != FLOW_GONE &&
        !client_watch(flow, flow_wants_input(flow), buffer_len(&flow->output) > 0))
        flow_cut(flow, "out of memory");
    flow_slot_save(flow);
}

static uint64_t quiet_ms(const struct flow *flow) {
    return flow_now_ms(flow) - flow->active_ms;
}

/* How long it may be quiet before it is cut. */
static uint64_t timeout_ms(const struct flow *flow) {
    const struct listener_settings *listener = flow->listener;
    if (flow->state <= FLOW_HANDSHAKE)
        return listener->handshake_timeout;
    if (flow->state == FLOW_WAITING) /* by then no DAgent has the session any more */
        return flow->dispatcher->settings.session_lease;
    if (flow->state == FLOW_CLOSING || buffer_len(&flow->output) > 0 || flow->input == CLIENT_GONE ||
        flow->output_state == OUTPUT_FAILED)
        return listener->idle_timeout;
    return flow_at_rest(flow) ? (uint64_t)listener->idle_timeout + LINGER_MS : listener->stream_timeout;
}

void flow_arm(struct flow *flow) {
    uint64_t quiet = quiet_ms(flow), delay = flow->dispatcher->settings.session_lease / 4;
    if (flow->state == FLOW_CLOSING)
        delay = LINGER_POLL_MS;
    const uint64_t limits[] = { timeout_ms(flow), flow->listener->idle_timeout,
                                flow->listener->stream_timeout };
    for (size_t i = 0; i < ARRAY_LEN(limits); i++)
        delay = MIN(delay, limits[i] >= quiet ? limits[i] - quiet : limits[i]);
    timer_set(flow->dispatcher->scheduler, &flow->timer, delay);
}

static bool all_acknowledged(struct flow *flow) {
    return buffer_len(&flow->output) == 0 && client_unacknowledged(flow) == 0;
}

static void time_out(struct flow *flow) {
    if (flow->state <= FLOW_HANDSHAKE) {
        metric_add(&handshake_timeouts, 1);
        log_info(LOG_CONN "handshake failed for %s: not done within handshake_timeout; listener=%s",
                 flow_number(flow), ip_port_format(&flow->client).text, flow->listener->name);
    } else if (flow->state == FLOW_WAITING) {
        log_warning(LOG_CONN "cutting %s: no DAgent that holds its session can be reached", flow_number(flow),
                    ip_port_format(&flow->client).text);
    } else {
        metric_add(timeout_ms(flow) == flow->listener->stream_timeout ? &stream_timeouts : &idle_timeouts, 1);
    }
    flow_cut(flow, "it timed out");
}

static void on_timer(struct timer *timer) {
    struct flow *flow = CONTAINER_OF(timer, struct flow, timer);
    if (flow->state == FLOW_CLOSING && quiet_ms(flow) >= MIN(LINGER_MS, flow->listener->idle_timeout) &&
        all_acknowledged(flow)) {
        flow_finish(flow);
        return;
    }
    if (quiet_ms(flow) > timeout_ms(flow)) {
        time_out(flow);
        return;
    }
    /* HTTP/2 without checkpoints never comes to rest, but sends GOAWAY when it is asked to close. A relay
     * ignores the request. */
    if (flow_at_dagent(flow) && quiet_ms(flow) > flow->listener->idle_timeout && !flow->close_requested &&
        (flow_at_rest(flow) || flow->protocol == PROTOCOL_OPAQUE)) {
        metric_add(&idle_timeouts, flow_at_rest(flow));
        stream_ask_to_close(flow);
    }
    if (flow_has_session(flow))
        lease_renew(flow);
    flow_arm(flow);
}

void flow_drain(struct flow *flow) {
    bool is_new = flow->cursor.write.count == 0 && quiet_ms(flow) < FIRST_REQUEST_MS;
    if (flow_at_dagent(flow) && !is_new)
        stream_ask_to_close(flow);
    else if (flow->state == FLOW_WAITING)
        flow_cut(flow, "the GAgent drains, and the flow has no DAgent");
    else if ((flow->state <= FLOW_HELLO && !is_new) ||
             (flow->state == FLOW_CLOSING && all_acknowledged(flow)))
        flow_finish(flow);
}

bool flow_init(struct flow *flow, struct dispatcher *dispatcher, struct listener_settings *listener,
               uint64_t number) {
    flow->by_number.key = number;
    flow->dispatcher = dispatcher;
    flow->listener = listener;
    flow->timer.fire = on_timer;
    listener->users++;
    metric_add(&connections, 1);
    if (idmap_insert(&dispatcher->flows, &flow->by_number))
        return true;
    flow_cut(flow, "out of memory");
    return false;
}

void flow_begin(struct flow *flow, bool expect_proxy_header) {
    log_debug(LOG_CONN "accepted %s at listener %s", flow_number(flow), ip_port_format(&flow->client).text,
              flow->listener->name);
    flow_set_state(flow, expect_proxy_header ? FLOW_PROXY_HEADER : FLOW_HELLO);
    if (!expect_proxy_header && !client_admit(flow, false))
        flow_cut(flow, "too many connections from its address");
    flow_advance(flow);
}

void flow_resume(struct flow *flow, struct channel *channel) {
    output_resume(flow);
    if (channel && channel->owner)
        peer_link_take(channel->owner, flow);
    if (flow->state == FLOW_WAITING || flow->state == FLOW_UNLINKED)
        list_append(&flow->dispatcher->waiting, &flow->on_link);
    /* The predecessor's renewal may be nearly due. */
    timer_set(flow->dispatcher->scheduler, &flow->timer, flow_number(flow) % LINGER_POLL_MS);
    if (!flow->link && (flow_at_hagent(flow) || flow_at_dagent(flow) || flow->state == FLOW_REATTACHING))
        flow_cut(flow, "its link did not outlive the upgrade");
    deferred_schedule(flow->dispatcher->scheduler, &flow->dispatcher->resume);
}
