#include "gagent/core/slot.h"

#include "gagent/core/internal.h"

enum { RESTORED_TIMER_SPREAD_MS = 1000 };

/* Only the binary that wrote a slot reads it, so the layout is free to change. */
struct flow_slot {
    uint64_t number;
    uint32_t listener;
    uint16_t link_index;
    uint8_t state; /* FLOW_PROXY_HEADER, FLOW_HELLO, FLOW_UNLINKED or FLOW_CLOSING */
    uint8_t protocol : 2, tls13 : 1, fin_sent : 1;
    union {
        struct {
            struct ip_port client, local;
        } accepted;
        struct {
            struct session_id id;
            uint64_t hagent, sent, received;
            uint32_t node, epoch, attach_epoch;
        } session;
    };
};

/* The padding at the end would cost each slot 8 bytes. */
#define FLOW_SLOT_LEN (offsetof(struct flow_slot, session.attach_epoch) + sizeof(uint32_t))

/* The next process finds a client's FIN by itself, since every read after it yields the end again. A reset is
 * reported only once. */
static bool holds_nothing(const struct flow *flow) {
    return buffer_len(&flow->partial) == 0 && flow_unsent(flow).len == 0 && buffer_len(&flow->output) == 0 &&
           flow->input != CLIENT_GONE && !flow->reset_due &&
           (flow->output_state == OUTPUT_OPEN || flow->output_state == OUTPUT_FIN_SENT);
}

static void describe_session(const struct flow *flow, struct flow_slot *saved) {
    const struct channel *channel = flow->link ? flow->link->channel : NULL;
    saved->state = FLOW_UNLINKED;
    saved->link_index = channel ? channel->index : flow->link_index;
    saved->protocol = flow->protocol & 3;
    saved->tls13 = flow->tls13;
    saved->session.id = flow->id;
    saved->session.hagent = flow->hagent;
    saved->session.sent = flow->sent_until;
    saved->session.received = flow->received;
    saved->session.node = channel ? (uint32_t)channel->peer.name_hash : flow->unlinked.node;
    saved->session.epoch = flow->epoch;
    saved->session.attach_epoch = flow->attach_epoch;
}

void flow_slot_save(struct flow *flow) {
    if (!flow->dispatcher->slots || slot_is_saved(flow->slot) || flow->state == FLOW_GONE)
        return;
    /* A handshake needs its HAgent's link, and a flow without a DAgent needs its checkpoint. */
    if (!holds_nothing(flow) || flow_at_hagent(flow) || flow->state == FLOW_WAITING)
        return;
    struct flow_slot saved;
    memset(&saved, 0, sizeof saved);
    saved.number = flow_number(flow);
    saved.listener = flow->listener->name_hash;
    saved.fin_sent = flow->output_state == OUTPUT_FIN_SENT;
    if (flow_has_session(flow)) {
        describe_session(flow, &saved);
    } else {
        saved.state = flow->state;
        saved.link_index = (uint16_t)saved.number; /* any worker will do */
        saved.accepted.client = flow->client;
        saved.accepted.local = flow->local;
    }
    (void)slot_save(flow->dispatcher->slots, &flow->slot, SLOT_FLOW, client_descriptor(flow),
                    bytes_of(&saved, FLOW_SLOT_LEN));
}

static bool address_is_valid(const struct ip_port *place) {
    return place->version == 0 || ip_bytes(place).len > 0;
}

static bool read_slot(const struct slot *slot, struct flow_slot *saved) {
    memset(saved, 0, sizeof *saved);
    if (slot->len != FLOW_SLOT_LEN)
        return false;
    bytes_copy(saved, slot_content(slot));
    if (saved->state == FLOW_UNLINKED)
        return saved->protocol <= PROTOCOL_HTTP2 && saved->session.attach_epoch > 0 &&
               saved->session.attach_epoch <= saved->session.epoch;
    bool is_new = saved->state == FLOW_PROXY_HEADER || saved->state == FLOW_HELLO;
    return (saved->fin_sent ? saved->state == FLOW_CLOSING : is_new) &&
           address_is_valid(&saved->accepted.client) && address_is_valid(&saved->accepted.local);
}

bool flow_slot_origin(const struct slot *slot, struct flow_origin *origin) {
    struct flow_slot saved;
    bool valid = read_slot(slot, &saved);
    *origin = (struct flow_origin){ saved.number, saved.listener, saved.link_index };
    return valid;
}

static void restore_session(struct flow *flow, const struct flow_slot *saved) {
    flow->protocol = saved->protocol;
    flow->tls13 = saved->tls13;
    flow->id = saved->session.id;
    flow->hagent = saved->session.hagent;
    flow->kept_from = flow->sent_until = flow->seen_until = saved->session.sent;
    flow->received = flow->cursor.write.count = saved->session.received;
    flow->epoch = saved->session.epoch;
    flow->attach_epoch = saved->session.attach_epoch;
    flow->link_index = saved->link_index;
    flow->unlinked.node = saved->session.node;
    flow->unlinked.since_ms = (uint32_t)flow_now_ms(flow);
    flow->cursor_state = CURSOR_BASE_LOST; /* so it cannot fail over until its DAgent has sent a new cursor */
    flow->restored = true;
    list_append(&flow->dispatcher->waiting, &flow->on_link);
}

void flow_slot_restore(struct flow *flow, struct slot *slot) {
    struct flow_slot saved;
    flow->slot = slot;
    if (!read_slot(slot, &saved)) {
        flow_cut(flow, "its slot is not valid");
        return;
    }
    flow->state = saved.state; /* not a transition: the flow has been in this state all along */
    flow->output_state = saved.fin_sent ? OUTPUT_FIN_SENT : OUTPUT_OPEN;
    flow->active_ms = flow_now_ms(flow);
    if (saved.state == FLOW_UNLINKED) {
        restore_session(flow, &saved);
    } else {
        flow->client = saved.accepted.client;
        flow->local = saved.accepted.local;
    }
    handshake_expect_links(flow->dispatcher);
    /* The dead process's renewal may have been nearly due. */
    timer_set(flow->dispatcher->scheduler, &flow->timer,
              RESTORED_TIMER_SPREAD_MS + flow_number(flow) % RESTORED_TIMER_SPREAD_MS);
    deferred_schedule(flow->dispatcher->scheduler, &flow->dispatcher->resume);
    if (saved.state != FLOW_UNLINKED && saved.state != FLOW_PROXY_HEADER && !client_admit(flow, true))
        flow_cut(flow, "out of memory");
}
