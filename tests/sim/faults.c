/* What goes wrong, and which clients the design then allows to fail. */
#include "tests/sim/sim.h"

enum { OUTAGE_MAX_MS = 3500, RECOVERY_MS = 2500, LATE_MAX_MS = 800, FORGED_STREAM = 7 };

static struct node *random_node(size_t first, size_t end) {
    return world.members[first + random_below(end - first)];
}

static struct client *random_client(void) { /* one that has a session, or NULL */
    size_t first = random_below(world.client_count);
    for (size_t i = 0; i < world.client_count; i++) {
        struct client *client = &world.clients[(first + i) % world.client_count];
        if (client->flow && flow_has_session(client->flow))
            return client;
    }
    return NULL;
}

static struct end *gagent_end_of(const struct client *client) {
    const struct peer_link *link = client ? client->flow->link : NULL;
    return link ? CONTAINER_OF(link->channel, struct end, channel) : NULL;
}

/* Mostly a DAgent, and of those mostly one that has work. */
static struct node *random_target(void) {
    struct end *end = gagent_end_of(random_client());
    if (one_in(6))
        return one_in(5) ? random_node(FIRST_GAGENT, FIRST_HAGENT) : random_node(FIRST_HAGENT, FIRST_DAGENT);
    return end && !one_in(4) ? end->other->node : random_node(FIRST_DAGENT, MEMBERS);
}

static uint64_t begin_outage(const struct node *node, const char *what) {
    uint64_t duration_ms = one_in(3) ? random_below(200) : random_below(OUTAGE_MAX_MS);
    uint64_t over_ms = world_noticed_ms() + duration_ms + RECOVERY_MS;
    trace("FAULT: %s %s for %" PRIu64 " ms", node->self.name, what, duration_ms);
    world.recovered_ms = MAX(world.recovered_ms, over_ms);
    if (node->self.role == ROLE_HAGENT)
        world.handshakes_safe_ms = MAX(world.handshakes_safe_ms, over_ms);
    if (!world.survivor)
        world.all_safe_ms = MAX(world.all_safe_ms, over_ms);
    monitor_mark_may_fail();
    return duration_ms;
}

static void let_clients_fail(const struct node *node) {
    for (size_t i = 0; i < world.client_count; i++)
        world.clients[i].may_fail |= world.clients[i].gagent == node;
}

static void crash(struct node *node) {
    for (size_t i = 0; i < world.client_count; i++) /* in another outage, a push can be held up for long */
        world.clients[i].push_in_doubt |=
            node->self.role == ROLE_HAGENT && world.now_ms < world.recovered_ms && world.clients[i].connected;
    node->start_ms = world.now_ms + begin_outage(node, "is down");
    let_clients_fail(node);
    node_stop(node);
}

static struct node *random_gagent(void) {
    struct client *client = random_client();
    return client ? client->gagent : random_node(FIRST_GAGENT, FIRST_HAGENT);
}

/* It fails no established client by itself, but the GAgent takes that much longer to get over any other
 * outage. */
static void freeze_gagent(struct node *node) {
    node = node->self.role == ROLE_GAGENT ? node : random_gagent();
    if (!node_runs(node))
        return;
    uint64_t duration_ms = one_in(4) ? world.config->cluster.session_lease + random_below(OUTAGE_MAX_MS)
                                     : random_below(OUTAGE_MAX_MS);
    node->frozen_ms += duration_ms;
    if (duration_ms >
        OUTAGE_MAX_MS) { /* the other agents' timeouts run on: a handshake's, and an idle HTTP/2 client's */
        world.handshakes_safe_ms = MAX(world.handshakes_safe_ms, world.now_ms + RECOVERY_MS);
        world.has_asked_to_move = true;
        /* While its last input was replayed, a DAgent's GOAWAY cannot promise that a later request has not
         * run. */
        for (struct client *client = world.clients; client < world.clients + world.client_count; client++)
            client->may_fail |= client->http2 && client->interrupted;
        /* A DAgent that starts meanwhile lets its copies expire, and may need another lease to get them back.
         */
        world.recovered_ms =
            MAX(world.recovered_ms, world.now_ms + world.config->cluster.session_lease + RECOVERY_MS);
    }
    trace("FAULT: %s is frozen for %" PRIu64 " ms", node->self.name, duration_ms);
    node->thaw_ms = world.now_ms + duration_ms;
    uint64_t *const deadlines[] = { &world.recovered_ms, &world.handshakes_safe_ms, &world.all_safe_ms,
                                    &world.upgraded_ms, &world.survivor_upgraded_ms };
    for (size_t i = 0; i < ARRAY_LEN(deadlines); i++)
        if (*deadlines[i] > world.now_ms && *deadlines[i] != UINT64_MAX)
            *deadlines[i] += duration_ms;
    coverage[SAW_GAGENT_FROZEN]++;
}

static void freeze(struct node *node) {
    if (node->self.role == ROLE_GAGENT)
        freeze_gagent(node);
    else
        node->thaw_ms = world.now_ms + begin_outage(node, "is frozen");
}

/* A real successor that is short of memory gives up, and the old process goes on as before. */
static void upgrade_gagent(struct node *node UNUSED) {
    random_gagent()->upgrade_due = !world.short_of_memory;
}

static void upgrade_dagent(struct node *node) {
    if (node->self.role == ROLE_DAGENT)
        dagent_upgrade_begin(node);
}

static void drain(struct node *node) {
    node->duty_ends_ms = world.now_ms + begin_outage(node, "wants no work");
    world.has_asked_to_move = true;
    node->self.duty &= DUTY_REPLACED;
    node->self.duty |= node->self.role == ROLE_GAGENT || !one_in(4) ? DUTY_DRAINING : DUTY_STANDBY;
    let_clients_fail(node);
}

static struct end *random_link(struct node *node) {
    struct node *peer = one_in(4) ? random_node(FIRST_HAGENT, MEMBERS) : &world.nodes[FIRST_GAGENT];
    if (node->self.role == ROLE_GAGENT || (is_survivor(peer) && node->self.role != ROLE_DAGENT))
        return NULL;
    struct end *end = gagent_end_of(random_client());
    if (!end || end->node != peer || end->other->node != node)
        end = end_between(peer, node);
    return end && end->other->open ? end : NULL;
}

static uint64_t begin_link_outage(const struct end *end, const char *what) {
    trace("FAULT: the link between %s and %s", end->node->self.name, end->other->node->self.name);
    return begin_outage(end->node->self.role == ROLE_HAGENT ? end->node : end->other->node, what);
}

static void partition(struct node *node) {
    struct end *end = random_link(node);
    if (end && end->silent_ms == 0 && end->other->silent_ms == 0) {
        end->held_until_ms = world.now_ms + begin_link_outage(end, "is cut off");
        end->other->held_until_ms = one_in(2) ? end->held_until_ms : 0;
    }
}

static void give_up_link(struct node *node) {
    struct end *end = random_link(node);
    if (!end)
        return;
    uint64_t unnoticed_ms = begin_link_outage(end, "does not hear of its end");
    end = one_in(5) ? end->other : end;
    end_give_up(end, unnoticed_ms);
    if (one_in(2)) /* what is on its way comes late */
        end->other->held_until_ms = world.now_ms + random_below(unnoticed_ms + 1);
}

void faults_note_relink(const struct node *dagent) {
    if (world.now_ms < world.recovered_ms && is_survivor(dagent))
        world.all_safe_ms = MAX(world.all_safe_ms, world_noticed_ms() + RECOVERY_MS);
}

/* As by a firewall. It is no outage, because the link is dialled again at once. */
static void reset_end(struct end *end) {
    if (!end || !end->other->open || end->channel.failure || end->other->channel.failure)
        return;
    trace("FAULT: the link between %s and %s is reset", end->node->self.name, end->other->node->self.name);
    end->is_reset = true;
    faults_note_relink(end->other->node);
    end_give_up(end, one_in(2) ? 0 : random_below(OUTAGE_MAX_MS));
    if (one_in(2))
        end_give_up(end->other, 0);
}

static void reset_link(struct node *node UNUSED) {
    reset_end(gagent_end_of(random_client()));
}

/* The reattach may then arrive after that of the next link. */
void faults_on_reattach(struct end *from) {
    if (world.faults_left == 0 || !one_in(world.focus == FOCUS_KILLS ? 4 : 16))
        return;
    world.faults_left--;
    reset_end(from);
    from->other->held_until_ms = world.now_ms + random_below(LATE_MAX_MS);
}

struct node *faults_busy_node(enum role role) {
    const struct end *end = gagent_end_of(random_client());
    return role == ROLE_GAGENT ? random_gagent()
           : end               ? end->other->node
                               : random_node(FIRST_DAGENT, MEMBERS);
}

static void kill_soon(struct node *node UNUSED) {
    if (!world.short_of_memory && world.kill_countdown == 0) {
        world.kill_role = one_in(2) ? ROLE_GAGENT : ROLE_DAGENT;
        world.kill_countdown = 1 + (unsigned)random_below(8);
    }
}

static void break_bulk_link(struct node *node) {
    struct end *end = random_link(node);
    if (end && end->channel.bulk.channel) {
        begin_link_outage(end, "loses its bulk link");
        end_break_bulk(end);
    }
}

/* If the DAgent accepted this, it would seal close_notify at the sequence number that the true writer uses
 * next. */
static void forge_attach(struct end *end, const struct flow *flow, uint32_t epoch) {
    if (flow->protocol == PROTOCOL_OPAQUE)
        return;
    uint64_t stream = FORGED_STREAM + world.serial++;
    struct msg_attach attach = { .stream = stream,
                                 .id = flow->id,
                                 .epoch = epoch,
                                 .cursor = flow->cursor,
                                 .movable = flow->protocol == PROTOCOL_HTTP1,
                                 .client = flow->client,
                                 .checkpoints = true,
                                 .state = bytes_of(flow->checkpoint.at, flow->checkpoint.len) };
    msg_attach_send(&end->channel, &attach, bytes_of(flow->base.at, flow->base.len));
    msg_request_send(&end->channel, &(struct msg_request){ .stream = stream, .kind = REQUEST_CLOSE },
                     NO_PAYLOAD);
    coverage[SAW_FORGED_FRAME]++;
}

static void forge_claim(struct node *node UNUSED) {
    struct client *client = random_client();
    if (!client || monitor_session_is_new(client))
        return;
    struct node *forger = &world.nodes[FIRST_GAGENT + (client->gagent == world.nodes)];
    trace("FAULT: %s forges a claim to client %u", forger->self.name, client->index);
    struct msg_release release = { bytes_of(&client->flow->id, SESSION_ID_LEN) };
    bool attaches = one_in(2);
    for (struct node *dagent = world.nodes + FIRST_DAGENT; dagent < world.nodes + NODES; dagent++) {
        struct end *end = end_between(forger, dagent);
        if (end && attaches)
            forge_attach(end, client->flow, client->flow->epoch + 1);
        /* A DAgent that lacks the session cannot know its owner, and would keep the tombstone. */
        else if (end && world.now_ms >= world.upgraded_ms &&
                 (is_survivor(dagent) || world.now_ms >= world.recovered_ms))
            msg_release_send(&end->channel, &release, NO_PAYLOAD);
    }
}

static void repeat_old_attach(struct node *node UNUSED) {
    struct client *client = random_client();
    for (size_t i = FIRST_DAGENT; client && i < NODES; i++) {
        struct end *end = end_between(client->gagent, &world.nodes[i]);
        if (end && end->channel.peer.instance == client->served_by) {
            trace("FAULT: an old attach of client %u comes again", client->index);
            forge_attach(end, client->flow, client->served_epoch);
        }
    }
}

static void write_unattached(struct node *node) {
    static const uint8_t record[RECORD_HEADER_LEN + 32] = { CONTENT_APPLICATION_DATA, 3, 3, 0, 32 };
    struct client *client = random_client();
    struct end *end = client && node->self.role == ROLE_DAGENT ? end_between(client->gagent, node) : NULL;
    if (!end || !end->other->open || end == gagent_end_of(client) || end->channel.failure)
        return;
    trace("FAULT: %s writes to client %u", node->self.name, client->index);
    uint8_t fields[FRAME_FIELDS_MAX];
    struct writer out = writer_of(fields, sizeof fields);
    msg_records_down_encode(&out, &(struct msg_records_down){ .stream = client->flow->by_number.key });
    struct frame frame = { MSG_RECORDS_DOWN, bytes_of(fields, out.len),
                           .payload = bytes_of(record, sizeof record) };
    end->handler->on_frame(end->context, &end->channel, &frame);
    coverage[SAW_FORGED_FRAME]++;
}

/* The signature must stop a cursor that has been moved. A sole replica must also remember for itself what it
 * has read. */
void faults_falsify(struct msg_attach *attach) {
    struct client *client = &world.clients[attach->client.port];
    if (attach->state.len > 0 && attach->cursor.write.sequence > 0 && one_in(2)) {
        attach->cursor.write.sequence--;
        attach->cursor.write.count--;
    } else if (world.config->cluster.replicas == 1 && attach->seen > 0) {
        attach->seen = 0;
    } else {
        return;
    }
    trace("FAULT: an attach of client %u is falsified", client->index);
    client->may_fail = true;
    coverage[SAW_LIE]++;
}

static void abort_client(struct node *node UNUSED) {
    struct client *client = &world.clients[random_below(world.client_count)];
    if (client->connected && !client->closed) {
        trace("FAULT: client %u resets its connection", client->index);
        client->closed = client->aborted = client->may_fail = true;
    }
}

void fault_inject(struct node *dagent) {
    static const struct {
        void (*inject)(struct node *);
        unsigned weight;
        bool harmless;    /* so it may meet the survivor too */
        unsigned focuses; /* under which it weighs five times as much */
    } faults[] = {
        { crash, 3, false, 0 },
        { freeze, 2, false, 0 },
        { drain, 2, false, 0 },
        { partition, 1, false, 0 },
        { give_up_link, 3, false,
          1 << FOCUS_SOLE_REPLICA | 1 << FOCUS_UPLOADS | 1 << FOCUS_TUNNELS | 1 << FOCUS_SEALING },
        { break_bulk_link, 1, false, 0 },
        { reset_link, 3, true, 1 << FOCUS_KILLS | 1 << FOCUS_TUNNELS },
        { kill_soon, 4, true, 1 << FOCUS_KILLS | 1 << FOCUS_SOLE_REPLICA | 1 << FOCUS_TUNNELS },
        { forge_claim, 2, false, 1 << FOCUS_FORGERY },
        { repeat_old_attach, 2, false, 1 << FOCUS_FORGERY },
        { write_unattached, 1, false, 0 },
        { abort_client, 1, false, 0 },
        { freeze_gagent, 1, true, 0 },
        { upgrade_gagent, 2, true, 1 << FOCUS_UPGRADES },
        { upgrade_dagent, 2, true, 1 << FOCUS_UPGRADES | 1 << FOCUS_SOLE_REPLICA | 1 << FOCUS_TUNNELS },
    };
    if (world.faults_left == 0)
        return;
    unsigned total = 0;
    size_t chosen = 0;
    for (size_t i = 0; i < ARRAY_LEN(faults); i++) {
        unsigned weight = faults[i].weight * (faults[i].focuses >> world.focus & 1 ? 5 : 1);
        total += weight;
        chosen = random_below(total) < weight ? i : chosen;
    }
    struct node *node = dagent ? dagent : random_target();
    if ((is_survivor(node) && !faults[chosen].harmless) || !node_runs(node))
        return;
    world.faults_left--;
    if (faults[chosen].inject != reset_link && faults[chosen].inject != kill_soon)
        survival_on_other_fault();
    faults[chosen].inject(node);
}

/* Once the cluster has recovered, every DAgent must hold every session, if need be from a copy, so any can be
 * the survivor. One that has lost a client in mid-request may rightly refuse it, though, and so may its
 * copies. */
static void change_survivor(void) {
    world.survivor = random_node(FIRST_DAGENT, MEMBERS);
    trace("the survivor is %s", world.survivor->self.name);
    for (size_t i = 0; i < world.client_count; i++)
        world.clients[i].may_fail |= world.clients[i].interrupted || world.clients[i].push_in_doubt;
}

static void check_standby_copies(void) {
    struct client *client = random_client();
    if (!client || client->may_fail || client->push_in_doubt || monitor_session_is_new(client))
        return;
    for (struct node *node = world.nodes + FIRST_DAGENT; node < world.nodes + NODES; node++)
        if (node->up && !table_renew(node->table, client->flow->id, 0)) /* not the owner, so it only looks */
            violation("%s lacks the session of client %u", node->self.name, client->index);
}

void faults_tick(void) {
    bool recovered = world.survivor && world.now_ms >= MAX(world.recovered_ms, world.upgraded_ms);
    if (recovered)
        check_standby_copies();
    if (recovered && world.faults_left > 0 && one_in(10))
        change_survivor();
    if (one_in(world.aims_faults ? 64 : 16))
        fault_inject(NULL);
}
