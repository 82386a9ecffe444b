/* Which connections must outlive the end of their link. What would excuse a failover does not excuse the loss
 * of a connection whose DAgent lives, if none of its frames was lost and nothing else went wrong meanwhile.
 */
#include "tests/sim/sim.h"

enum { FAILOVERS_WITHOUT_PROGRESS_MAX = 2, NEW_CHECKPOINT_MS = 2500 };

static struct client *client_of_stream(uint64_t stream) {
    for (struct client *client = world.clients; client < world.clients + world.client_count; client++)
        if (client->connected && client->number == stream)
            return client;
    return NULL;
}

static bool is_calm(void) {
    return world.now_ms >= MAX(world.recovered_ms, world.upgraded_ms) && world_noticed_ms() == world.now_ms;
}

static void begin_wait(struct client *client) {
    if (!client->link_loss.pending)
        client->link_loss = (struct link_loss){ .pending = true, .disturbed = !is_calm() };
}

void survival_on_link_lost(struct client *client, const struct end *end) {
    trace("client %u loses its link", client->index);
    begin_wait(client);
    client->link_loss.noticed = true;
    bool may_fail = client->may_fail, was_interrupted = client->interrupted;
    client->may_fail = client->interrupted = false;
    /* A DAgent that has been further refuses an old cursor, so with no other only a session at rest is safe.
     */
    bool has_no_other = !world.survivor || is_survivor(end->other->node);
    client->protocol->on_dagent_lost(client, end->channel.records_exposed || (has_no_other && end->is_reset));
    /* A restored flow gets its cursor only at rest. */
    bool lacks_cursor = client->lacks_cursor &&
                        (client->interrupted || world.now_ms < client->restored_ms + NEW_CHECKPOINT_MS);
    client->link_loss.fatal |= client->may_fail || lacks_cursor;
    client->link_loss.disturbed |= !end->is_reset || end->channel.peer.features == 0;
    client->may_fail = may_fail;
    client->interrupted |= was_interrupted;
}

void survival_on_gagent_killed(struct client *client) {
    if (!flow_has_session(client->flow))
        return;
    begin_wait(client);
    client->link_loss.fatal = client->lacks_cursor = true;
    client->link_loss.disturbed |= world.old_members != 0;
    client->restored_ms = world.now_ms;
}

void survival_on_dagent_killed(struct client *client, const struct node *dagent, bool must_go_on) {
    const struct peer_link *link = client->flow ? client->flow->link : NULL;
    if (link && link->channel->peer.instance == dagent->self.instance)
        begin_wait(client);
    client->link_loss.disturbed |= !must_go_on;
}

void survival_on_other_fault(void) {
    for (struct client *client = world.clients; client < world.clients + world.client_count; client++)
        client->link_loss.disturbed = true;
}

void survival_on_stream_lost(uint64_t stream) {
    struct client *client = client_of_stream(stream);
    if (client)
        client->lost_frames = true;
}

void survival_on_frame_lost(const struct frame *frame) {
    struct reader fields = reader_of(frame->fields);
    if (frame->type == MSG_ATTACH || frame->type == MSG_RECORDS_UP || frame->type == MSG_RECORDS_DOWN ||
        frame->type == MSG_ANSWER)
        survival_on_stream_lost(take_u64(&fields));
}

static void give_up_stream(struct client *client) {
    client->may_fail |= client->link_loss.fatal || ++client->losses > FAILOVERS_WITHOUT_PROGRESS_MAX;
    client->link_loss.pending = client->lost_frames = false;
}

static void require_excuse(const struct client *client, const char *what) {
    bool has_failed_request = false;
    for (unsigned i = 0; i < client->request_count; i++)
        has_failed_request |= client->requests[i].may_fail;
    if (!client->link_loss.disturbed && !client->lost_frames && !client->may_fail && !client->closed &&
        !has_failed_request)
        violation("client %u does not outlive its link: %s", client->index, what);
}

void survival_on_close(struct client *client) {
    if (!client->link_loss.pending)
        return;
    require_excuse(client, "it is closed");
    give_up_stream(client);
}

void survival_on_step(void) {
    for (struct client *client = world.clients; client < world.clients + world.client_count; client++) {
        const struct flow *flow = client->flow;
        if (client->link_loss.pending && client->link_loss.noticed && flow &&
            (flow->state == FLOW_WAITING || flow->state == FLOW_ATTACHING))
            give_up_stream(client);
    }
}

void survival_on_frame(struct client *client, const struct frame *frame) {
    struct msg_reattached reattached;
    struct msg_records_down down;
    if (frame->type == MSG_REATTACHED && msg_reattached_decode(frame->fields, &reattached)) {
        client->link_loss.pending = client->lost_frames = false;
        coverage[SAW_REATTACHED] += client->link_loss.fatal && !client->may_fail;
        coverage[SAW_RECORDS_RESENT] += reattached.taken < client->flow->sent_until;
    } else if (frame->type == MSG_ANSWER && client->flow->state == FLOW_REATTACHING) {
        require_excuse(client, "its DAgent refuses it");
    } else if (frame->type == MSG_CHECKPOINT ||
               (frame->type == MSG_RECORDS_DOWN && msg_records_down_decode(frame->fields, &down) &&
                down.then == THEN_REST)) {
        client->lacks_cursor = false;
    }
}
