/* Links that keep the contract of channel.h and the timing of common/link, with delays and partial delivery.
 * They take their memory from libcrypto, where no allocation is made to fail. */
#include "tests/sim/sim.h"

#include <openssl/buffer.h>

#include "common/wire/bulk.h"
#include "dagent/session/stream.h"

enum {
    DELAY_MAX_MS = 400,
    SUSPECT_MS = 1000,
    DEAD_MS = 2000,
    ABANDONED_MS = 15000,
    REDIAL_MAX_MS = 400,
    RETIRED_UNUSED_MS = 1000
};

static struct link *link_at(struct list *node) {
    return CONTAINER_OF(node, struct link, node);
}

static void ignore_wake(struct channel *channel UNUSED) { /* every step looks at every channel */
}

static size_t in_flight(const struct wire *wire) {
    return wire->bytes->length - wire->arrived;
}

static bool is_bulk(const struct wire *wire) {
    return wire == &wire->to->wires[BULK];
}

/* The channel that feeds the wire, or NULL if there is none. */
static struct channel *source_of(const struct wire *wire) {
    struct channel *main = &wire->to->other->channel;
    return is_bulk(wire) ? main->bulk.channel : main;
}

static void note_lost_frames(struct bytes frames) {
    for (struct frame frame; frame_take(&frames, &frame) == FRAME_WHOLE;)
        survival_on_frame_lost(&frame);
}

static void note_if_parked(struct idmap_node *node, void *context UNUSED) {
    if (CONTAINER_OF(node, struct client_stream, by_number)->parking)
        survival_on_stream_lost(node->key);
}

/* Of what the end has yet to send, to take and to start. */
static void note_losses(const struct end *end) {
    note_lost_frames(buffer_bytes(&end->channel.out));
    note_lost_frames(buffer_bytes(&end->bulk_channel.out));
    for (const struct wire *wire = end->wires; wire < end->wires + WIRES; wire++)
        if (wire->taken < wire->bytes->length)
            note_lost_frames(bytes_of(wire->bytes->data + wire->taken, wire->bytes->length - wire->taken));
    if (end->handler == &dagent_worker_channels && end->channel.owner)
        idmap_each(&((struct gagent_link *)end->channel.owner)->streams, note_if_parked, NULL);
}

void links_on_kill(const struct node *node) {
    LIST_EACH (member, &world.links) {
        struct end *ends = link_at(member)->ends;
        for (size_t i = 0; i < 2 && (ends[0].node == node || ends[1].node == node); i++) {
            ends[i].is_reset |= ends[0].open && ends[1].open;
            if (ends[i].open)
                note_losses(&ends[i]);
        }
    }
}

/* A reattach may overtake the news that the old link has ended. */
static void note_losses_of_old_links(const struct node *dagent) {
    LIST_EACH (member, &world.links) {
        const struct end *end = &link_at(member)->ends[1];
        if (end->node == dagent && end->open && !end->other->open)
            note_losses(end);
    }
}

static void close_end(void *argument) {
    struct end *end = argument;
    trace("%s closes its link with %s: %s", end->node->self.name, end->channel.peer.name,
          end->channel.failure);
    note_losses(end);
    monitor_on_close(end);
    end->open = false;
    end->handler->on_close(end->context, &end->channel);
    buffer_free(&end->channel.out);
    if (end->redial_ms)
        *end->redial_ms = world.now_ms + (one_in(2) ? 0 : random_below(REDIAL_MAX_MS));
}

static void inject_failure(struct end *end, const char *reason) {
    end->failure_injected = end->failure_injected || !end->channel.failure;
    channel_fail(&end->channel, reason);
}

void end_give_up(struct end *end, uint64_t unnoticed_ms) {
    inject_failure(end, "the schedule gives it up");
    end->other->eof_ms = world.now_ms + unnoticed_ms;
}

void end_break_bulk(struct end *end) {
    for (size_t i = 0; i < 2; i++, end = end->other) {
        if (!bulk_all_acknowledged(&end->channel))
            inject_failure(end, "its bulk link ended");
        bulk_on_loss(&end->channel);
        end->wires[BULK].taken = end->wires[BULK].arrived = end->wires[BULK].bytes->length = 0;
    }
}

static void on_eof(void *end) {
    inject_failure(end, "it closed the link");
}

void links_crash(struct node *node) {
    for (unsigned pass = 0; pass < 2; pass++) { /* all fail first, so that nothing fails over among them */
        LIST_EACH (member, &world.links) {
            struct end *ends = link_at(member)->ends, *end = &ends[ends[1].node == node], *other = end->other;
            if (end->node != node || !end->open)
                continue;
            inject_failure(end, "its process ends");
            /* The kernel may not have taken all. */
            for (struct wire *wire = other->wires; pass == 0 && wire < other->wires + WIRES; wire++)
                wire->bytes->length = wire->arrived + random_piece(in_flight(wire));
            if (pass == 1)
                close_end(end);
        }
    }
}

static void transmit(void *argument) {
    struct wire *wire = argument;
    struct end *end = wire->to->other;
    struct channel *channel = source_of(wire);
    (is_bulk(wire) ? bulk_flush : bulk_flush_main)(&end->channel);
    if (wire->taken == wire->bytes->length) {
        wire->taken = wire->arrived = wire->bytes->length = 0;
        if (one_in(buffer_len(&channel->out) > BULK_THRESHOLD ? 3 : 24))
            wire->delayed_until_ms = world.now_ms + random_below(DELAY_MAX_MS);
    }
    struct bytes all = buffer_bytes(&channel->out), rest = all;
    for (struct frame frame;
         all.len - rest.len < world.link_capacity && frame_take(&rest, &frame) == FRAME_WHOLE;) {
        monitor_on_wire(end, &frame);
        if (frame.type == MSG_REATTACH)
            faults_on_reattach(end);
    }
    size_t at = wire->bytes->length, len = all.len - rest.len;
    if (len == 0 || !BUF_MEM_grow(wire->bytes, at + len))
        violation("%s has queued part of a frame", end->node->self.name);
    memcpy(wire->bytes->data + at, all.at, len);
    buffer_consume(&channel->out, len);
    if (channel->was_congested && buffer_len(&channel->out) < CHANNEL_CONGESTED_AT / 2) {
        coverage[SAW_CONGESTION]++;
        channel->was_congested = false;
        if (end->handler->on_drained)
            end->handler->on_drained(end->context, &end->channel);
    }
}

static void report_peer_change(struct end *end) {
    if (end->handler->on_peer_change)
        end->handler->on_peer_change(end->context, &end->channel);
}

static void on_sign_of_life(struct end *end) {
    end->silent_ms = 0;
    if (end->channel.peer.suspect) {
        end->channel.peer.suspect = false;
        report_peer_change(end);
    }
}

static struct bytes falsify(struct bytes fields) {
    static uint8_t forged[FRAME_FIELDS_MAX];
    struct writer out = writer_of(forged, sizeof forged);
    struct msg_attach attach;
    if (!msg_attach_decode(fields, &attach))
        return fields;
    faults_falsify(&attach);
    msg_attach_encode(&out, &attach);
    return bytes_of(forged, out.len);
}

static void deliver(struct wire *wire) {
    struct end *end = wire->to;
    struct bytes input = bytes_of(wire->bytes->data + wire->taken, wire->arrived - wire->taken);
    for (struct frame frame; !end->channel.failure && !(is_bulk(wire) && bulk_is_held(&end->channel)) &&
                             frame_take(&input, &frame) == FRAME_WHOLE;) {
        wire->taken = wire->arrived - input.len;
        coverage[SAW_LATE_FRAME] += !end->other->open;
        coverage[SAW_BULK_FRAME] += is_bulk(wire);
        if (frame.type == MSG_HEARTBEAT || !channel_admit(&end->channel, end->node->self.role, &frame) ||
            bulk_take_frame(&end->channel, &frame))
            continue;
        if (frame.type == MSG_ATTACH && world.gagents_lie)
            frame.fields = falsify(frame.fields);
        if (frame.type == MSG_REATTACH)
            note_losses_of_old_links(end->node);
        monitor_on_arrival(end, &frame);
        if (!end->handler->on_frame(end->context, &end->channel, &frame))
            violation("%s takes message %u for malformed", end->node->self.name, frame.type);
    }
}

static void receive(void *argument) {
    struct wire *wire = argument;
    wire->arrived += random_piece(in_flight(wire));
    on_sign_of_life(wire->to);
    deliver(wire);
    if (!is_bulk(wire)) /* a mark may have come that the bulk link waited for */
        deliver(&wire->to->wires[BULK]);
}

static void offer_end(struct end *end) {
    if (end->channel.bulk.channel && end->bulk_channel.failure)
        channel_fail(&end->channel, end->bulk_channel.failure);
    if (end->channel.failure) {
        offer(end->node, close_end, end);
        return;
    }
    bool reachable = end->held_until_ms <= world.now_ms;
    for (size_t i = 0; i < WIRES; i++) {
        /* Towards an end that has closed unnoticed, output still goes on the wire. */
        struct wire *out = &end->other->wires[i], *in = &end->wires[i];
        if (source_of(out) && buffer_len(&source_of(out)->out) > 0 && in_flight(out) < world.link_capacity)
            offer(end->node, transmit, out);
        if (reachable && in->delayed_until_ms <= world.now_ms && in_flight(in) > 0)
            offer(end->node, receive, in);
    }
    if (reachable && in_flight(&end->wires[MAIN]) == 0 && !end->other->open && end->eof_ms <= world.now_ms)
        offer(end->node, on_eof, end);
}

void links_offer(void) {
    LIST_EACH (node, &world.links)
        for (size_t i = 0; i < 2; i++)
            if (link_at(node)->ends[i].open)
                offer_end(&link_at(node)->ends[i]);
}

void link_dial(struct node *from, struct node *to, uint64_t *redial_ms) {
    struct link *link = OPENSSL_zalloc(sizeof *link);
    struct node *nodes[] = { from, to };
    bool carries_records = from->self.role == ROLE_GAGENT && to->self.role == ROLE_DAGENT;
    bool exposed = carries_records && world.exposed >> to->member & 1;
    bool allows_bare =
        carries_records && !exposed && to->self.features != 0 && !(world.sealed >> to->member & 1);
    bool has_bulk = carries_records && to->self.features != 0 && one_in(2);
    uint16_t index = redial_ms ? (uint16_t)(redial_ms - from->redial_ms[to->member]) : 0;
    uint32_t round_trip_us = (uint32_t)random_below(50000);
    list_append(&world.links, &link->node);
    for (size_t i = 0; i < 2; i++) {
        struct end *end = &link->ends[i];
        *end = (struct end){ .node = nodes[i], .other = &link->ends[!i] };
        for (size_t j = 0; j < WIRES; j++)
            end->wires[j] = (struct wire){ .to = end, .bytes = BUF_MEM_new() };
        end->channel = (struct channel){
            .peer = nodes[!i]->self, .dialled = i == 0, .records_exposed = exposed, .wake = ignore_wake
        };
        end->channel.peer.upgrade_peer = !redial_ms;
        end->channel.allows_bare = allows_bare;
        end->channel.index = index;
        end->channel.peer.round_trip_us = round_trip_us;
        end->bulk_channel = end->channel;
        end->channel.bulk.channel = has_bulk ? &end->bulk_channel : NULL;
        node_serve(end->node, end);
        end->open = end->handler->on_open(end->context, &end->channel);
    }
    link->ends[0].redial_ms = redial_ms;
    if (redial_ms)
        *redial_ms = link->ends[0].open ? UINT64_MAX : 0;
}

/* A link to a replaced process makes room for one to its successor, and closes once nothing uses it. */
static void retire_if_replaced(struct end *end) {
    if (end->redial_ms && end->channel.peer.duty & DUTY_REPLACED) {
        *end->redial_ms = world.now_ms + (one_in(2) ? 0 : random_below(REDIAL_MAX_MS));
        end->redial_ms = NULL;
        end->channel.retired = true;
    }
}

static void check_heartbeat(struct end *end) {
    const struct node *peer = end->other->node;
    struct channel *channel = &end->channel;
    end->unused_ms = channel->retired && channel->streams == 0 ? end->unused_ms + SCHEDULER_TICK_MS : 0;
    if (end->unused_ms > RETIRED_UNUSED_MS)
        inject_failure(end, "it is retired");
    /* The wire needs a heartbeat only to carry the acknowledgement of a batch. */
    if (channel->bulk.batches_reported != channel->bulk.batches_delivered)
        msg_heartbeat_send(channel, &(struct msg_heartbeat){ 0 }, NO_PAYLOAD);
    if (end->other->open && node_runs(peer) && end->held_until_ms <= world.now_ms) {
        on_sign_of_life(end);
        if (channel->peer.duty != peer->self.duty) {
            channel->peer.duty = peer->self.duty;
            retire_if_replaced(end);
            report_peer_change(end);
        }
        return;
    }
    end->silent_ms += SCHEDULER_TICK_MS;
    /* The kernel of a frozen GAgent still answers, and then its links are kept for two minutes. */
    bool is_paused = peer->self.role == ROLE_GAGENT && end->other->open && end->held_until_ms <= world.now_ms;
    bool fails_over = channel->dialled && !channel->indispensable && !channel->peer.upgrade_peer;
    if (end->silent_ms > (fails_over ? DEAD_MS : ABANDONED_MS) && !is_paused) {
        inject_failure(end, "it is silent");
    } else if (end->silent_ms > SUSPECT_MS && !channel->peer.suspect) {
        channel->peer.suspect = true;
        report_peer_change(end);
    }
}

static void link_free(struct link *link) {
    list_remove(&link->node);
    for (size_t i = 0; i < 2; i++) {
        buffer_free(&link->ends[i].channel.out);
        buffer_free(&link->ends[i].bulk_channel.out);
        for (size_t j = 0; j < WIRES; j++)
            BUF_MEM_free(link->ends[i].wires[j].bytes);
    }
    OPENSSL_free(link);
}

static unsigned links_between(size_t from, size_t to) {
    if (from < FIRST_HAGENT)
        return to >= FIRST_DAGENT ? world.links_per_peer : 1;
    return to >= FIRST_DAGENT && to != from;
}

static void redial(struct node *from, struct node *to, uint64_t *redial_ms) {
    if (node_runs(to))
        link_dial(from, to, redial_ms);
    else if (!to->up && from->dispatcher)
        dispatcher_channels.on_unreachable(from->dispatcher, to->self.role, to->self.name_hash);
}

void links_tick(void) {
    LIST_EACH (node, &world.links) {
        struct end *ends = link_at(node)->ends;
        for (size_t i = 0; i < 2; i++)
            if (ends[i].open && !ends[i].channel.failure && node_runs(ends[i].node))
                check_heartbeat(&ends[i]);
        if (!ends[0].open && !ends[1].open)
            link_free(link_at(node));
    }
    for (struct node *from = world.nodes; from < world.nodes + NODES; from++)
        for (size_t to = FIRST_HAGENT; to < MEMBERS && node_runs(from); to++)
            for (unsigned i = 0; i < links_between(from->member, to); i++)
                if (from->redial_ms[to][i] <= world.now_ms)
                    redial(from, world.members[to], &from->redial_ms[to][i]);
}

struct end *end_between(const struct node *node, const struct node *peer) {
    struct end *found = NULL;
    LIST_EACH (member, &world.links) {
        struct end *ends = link_at(member)->ends, *end = &ends[ends[1].node == node];
        if (end->open && end->node == node && end->other->node == peer && (!found || one_in(2)))
            found = end;
    }
    return found;
}

void links_free(void) {
    LIST_EACH (node, &world.links)
        link_free(link_at(node));
}
