#include <stdlib.h>

#include "dagent/session/stream.h"

DEFINE_LIMIT_COUNTER(table_full, "max_sessions")

static struct conduit *stream_of(struct idmap_node *node) {
    return node ? CONTAINER_OF(node, struct conduit, by_number) : NULL;
}

static bool on_open(void *context, struct channel *channel) {
    struct depot *depot = context;
    if (channel->peer.role != ROLE_GAGENT)
        return true;
    struct feed *feed = calloc(1, sizeof *feed);
    if (!feed)
        return false;
    feed->depot = depot;
    feed->channel = channel;
    feed->claimant.lineage = channel->peer.lineage;
    list_init(&feed->blocked);
    list_append(&depot->feeds, &feed->node);
    channel->owner = feed;
    return true;
}

static bool on_hagent_frame(struct depot *depot, const struct frame *frame) {
    if (frame->type == MSG_PUSHES_MISSED)
        depot->hooks.copy_again(depot->hooks.context);
    if (frame->type != MSG_SESSION)
        return true;
    enum push_result result = table_push(depot->table, frame->fields, NULL);
    if (result == PUSH_NO_ROOM) {
        metric_add(&table_full, 1);
        log_warning("no room for another session; raise max_sessions, or add memory");
    }
    chore_schedule(depot->surroundings.agenda, &depot->announce);
    return result != PUSH_MALFORMED;
}

/* Its push died with an HAgent, or its lease ran out in a partition. Nothing else would bring it back. */
static void recover_lost_session(struct depot *depot) {
    uint64_t now_ms = depot->surroundings.agenda->now_ms;
    if (now_ms < depot->next_copy_ms)
        return;
    depot->next_copy_ms = now_ms + depot->surroundings.config->cluster.session_lease;
    depot->hooks.copy_again(depot->hooks.context);
}

static bool on_leases(const struct feed *feed, const struct frame *frame) {
    struct msg_release batch; /* a renew has the same shape */
    if (!msg_release_decode(frame->fields, &batch) || batch.ids.len % SESSION_ID_LEN != 0)
        return false;
    for (struct reader in = reader_of(batch.ids); in.rest.len > 0;) {
        struct session_id id = take_session_id(&in);
        if (frame->type == MSG_RELEASE)
            table_release(feed->depot->table, id, feed->claimant.lineage);
        else if (!table_renew(feed->depot->table, id, feed->claimant.lineage))
            recover_lost_session(feed->depot);
    }
    return true;
}

static void on_records(struct conduit *stream, struct bytes records) {
    stream->allowance -= (int32_t)records.len;
    if (stream->allowance < -(int32_t)WINDOW_SLACK)
        stream_cut(stream);
    else if (stream->parking)
        stream_park_records(stream, records);
    else
        stream_on_records(stream, records);
}

static bool on_stream_frame(struct feed *feed, const struct frame *frame) {
    struct reader fields = reader_of(frame->fields);
    struct conduit *stream = stream_of(idmap_find(&feed->streams, take_u64(&fields)));
    if (frame->type == MSG_ATTACH) {
        struct msg_attach attach;
        if (stream || !msg_attach_decode(frame->fields, &attach))
            return false;
        stream_attach(feed, &attach);
    } else if (stream && frame->type == MSG_RECORDS_UP) {
        on_records(stream, frame->payload);
    } else if (stream && frame->type == MSG_CREDIT) {
        struct msg_credit credit;
        if (!msg_credit_decode(frame->fields, &credit))
            return false;
        stream_on_credit(stream, credit.bytes);
    } else if (stream && frame->type == MSG_REQUEST) {
        struct msg_request request;
        if (!msg_request_decode(frame->fields, &request))
            return false;
        stream_on_request(stream, &request);
    }
    return !fields.overrun;
}

static bool on_frame(void *context, struct channel *channel, const struct frame *frame) {
    if (channel->peer.role != ROLE_GAGENT)
        return on_hagent_frame(context, frame);
    if (frame->type == MSG_RELEASE || frame->type == MSG_RENEW)
        return on_leases(channel->owner, frame);
    return frame->type < MSG_ATTACH || on_stream_frame(channel->owner, frame);
}

static void end_stream(struct idmap_node *node, void *context UNUSED) {
    stream_end(stream_of(node));
}

static void on_close(void *context, struct channel *channel) {
    struct depot *depot = context;
    struct feed *feed = channel->owner;
    if (!feed)
        return;
    idmap_each(&feed->streams, end_stream, NULL);
    idmap_free(&feed->streams);
    list_remove(&feed->node);
    free(feed);
    chore_schedule(depot->surroundings.agenda, &depot->announce); /* others may wait for its sessions */
}

static void on_drained(void *context UNUSED, struct channel *channel) {
    struct feed *feed = channel->owner;
    if (!feed)
        return;
    struct list blocked;
    list_take_all(&blocked, &feed->blocked);
    for (struct list *node; (node = list_pop(&blocked));)
        stream_offer_room(CONTAINER_OF(node, struct conduit, queued));
}

const struct channel_handler depot_channels = { on_open, on_frame, on_close, on_drained, NULL };

void depot_recheck(struct depot *depot) {
    LIST_EACH (node, &depot->feeds) {
        struct feed *feed = CONTAINER_OF(node, struct feed, node);
        if (feed->claimant.superseded)
            channel_fail(feed->channel, "its GAgent has given it up");
    }
    struct list parked;
    list_take_all(&parked, &depot->parked);
    for (struct list *node; (node = list_pop(&parked));)
        stream_unpark(CONTAINER_OF(node, struct conduit, queued));
}

static void announce(struct chore *chore) {
    struct depot *depot = CONTAINER_OF(chore, struct depot, announce);
    depot_recheck(depot);
    depot->hooks.recheck_others(depot->hooks.context, depot->contested);
    depot->contested = false;
}

static void cut_stream(struct idmap_node *node, void *context UNUSED) {
    stream_cut(stream_of(node));
}

void depot_cut_all(struct depot *depot) {
    LIST_EACH (node, &depot->feeds)
        idmap_each(&CONTAINER_OF(node, struct feed, node)->streams, cut_stream, NULL);
}

struct depot *depot_new(const struct surroundings *surroundings, struct table *table,
                        const struct depot_hooks *hooks) {
    struct depot *depot = calloc(1, sizeof *depot);
    if (!depot)
        return NULL;
    depot->surroundings = *surroundings;
    depot->table = table;
    depot->hooks = *hooks;
    list_init(&depot->feeds);
    list_init(&depot->parked);
    list_init(&depot->ended);
    depot->bury.run = streams_bury;
    depot->announce.run = announce;
    return depot;
}

void depot_free(struct depot *depot) {
    if (!depot)
        return;
    streams_bury(&depot->bury);
    chore_cancel(&depot->bury);
    chore_cancel(&depot->announce);
    free(depot);
}
