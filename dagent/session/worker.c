#include <openssl/evp.h>
#include <stdlib.h>

#include "dagent/session/stream.h"

enum { TICK_MS = 200 };

DEFINE_LIMIT_COUNTER(table_full, "max_sessions")

static struct client_stream *stream_of(struct idmap_node *node) {
    return node ? CONTAINER_OF(node, struct client_stream, by_number) : NULL;
}

static bool on_open(void *context, struct channel *channel) {
    struct dagent_worker *worker = context;
    if (channel->peer.role != ROLE_GAGENT)
        return true;
    struct gagent_link *link = calloc(1, sizeof *link);
    if (!link)
        return false;
    link->worker = worker;
    link->channel = channel;
    link->owner.owner_id = channel->peer.owner_id;
    blocked_streams_init(&link->blocked);
    list_append(&worker->links, &link->node);
    channel->owner = link;
    return true;
}

static bool on_hagent_frame(struct dagent_worker *worker, const struct frame *frame) {
    if (frame->type == MSG_PUSHES_MISSED)
        worker->hooks.copy_again(worker->hooks.context);
    if (frame->type != MSG_SESSION)
        return true;
    enum push_result result = table_push(worker->table, frame->fields, NULL);
    if (result == PUSH_NO_ROOM) {
        metric_add(&table_full, 1);
        log_warning("no room for another session; raise max_sessions, or add memory");
    }
    deferred_schedule(worker->worker_context.scheduler, &worker->announce);
    return result != PUSH_MALFORMED;
}

/* Its push died with an HAgent, or its lease ran out in a partition. Nothing else would bring it back. */
static void recover_lost_session(struct dagent_worker *worker) {
    uint64_t now_ms = worker->worker_context.scheduler->now_ms;
    if (now_ms < worker->next_copy_ms)
        return;
    worker->next_copy_ms = now_ms + worker->worker_context.config->cluster.session_lease;
    worker->hooks.copy_again(worker->hooks.context);
}

static bool on_leases(const struct gagent_link *link, const struct frame *frame) {
    struct msg_release batch; /* a renew has the same shape */
    if (!msg_release_decode(frame->fields, &batch) || batch.ids.len % SESSION_ID_LEN != 0)
        return false;
    for (struct reader in = reader_of(batch.ids); in.rest.len > 0;) {
        struct session_id id = take_session_id(&in);
        if (frame->type == MSG_RELEASE)
            table_release(link->worker->table, id, link->owner.owner_id);
        else if (!table_renew(link->worker->table, id, link->owner.owner_id))
            recover_lost_session(link->worker);
    }
    return true;
}

static void on_records(struct client_stream *stream, struct bytes records) {
    stream->held += (uint32_t)records.len;
    if (stream->held > stream->window.peak + WINDOW_SLACK)
        stream_cut(stream);
    else if (stream->parking)
        stream_park_records(stream, records);
    else
        stream_on_records(stream, records);
}

static bool on_stream_frame(struct gagent_link *link, const struct frame *frame) {
    struct reader fields = reader_of(frame->fields);
    struct client_stream *stream = stream_of(idmap_find(&link->streams, take_u64(&fields)));
    if (frame->type == MSG_ATTACH) {
        struct attach attach = { .base = frame->payload };
        if (stream || !msg_attach_decode(frame->fields, &attach.message))
            return false;
        stream_attach(link, &attach);
    } else if (frame->type == MSG_REATTACH) {
        struct msg_reattach reattach;
        if (stream || !msg_reattach_decode(frame->fields, &reattach))
            return false;
        stream_reattach(link, &reattach);
    } else if (stream && frame->type == MSG_RECORDS_UP) {
        on_records(stream, frame->payload);
    } else if (stream && (frame->type == MSG_CREDIT || frame->type == MSG_REVOKE_CREDIT)) {
        struct msg_credit credit; /* a revocation has the same shape */
        if (!msg_credit_decode(frame->fields, &credit))
            return false;
        stream_on_credit(stream, frame->type == MSG_CREDIT ? credit.bytes : -(int64_t)credit.bytes);
    } else if (stream && frame->type == MSG_KEY_CONFIRMED) {
        struct msg_key_confirmed confirmed;
        if (!msg_key_confirmed_decode(frame->fields, &confirmed))
            return false;
        stream->confirmed_generation = confirmed.generation;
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
    if (frame->type == MSG_REATTACH_END) {
        reattach_on_end(channel->owner);
        return true;
    }
    return frame->type < MSG_ATTACH || on_stream_frame(channel->owner, frame);
}

static void on_close(void *context UNUSED, struct channel *channel) {
    if (channel->owner)
        reattach_keep_streams(channel->owner);
}

static void on_drained(void *context UNUSED, struct channel *channel) {
    struct gagent_link *link = channel->owner;
    if (!link)
        return;
    struct list blocked;
    blocked_streams_take(&link->blocked, &blocked);
    for (struct list *node; (node = list_pop(&blocked));)
        stream_offer_room(CONTAINER_OF(node, struct client_stream, queued));
}

const struct channel_handler dagent_worker_channels = {
    .on_open = on_open, .on_frame = on_frame, .on_close = on_close, .on_drained = on_drained
};

void dagent_worker_recheck(struct dagent_worker *worker) {
    LIST_EACH (node, &worker->links) {
        struct gagent_link *link = CONTAINER_OF(node, struct gagent_link, node);
        if (link->owner.superseded)
            channel_fail(link->channel, "its GAgent has given it up");
        reattach_yield_contested(link);
    }
    struct list parked;
    list_take_all(&parked, &worker->parked);
    for (struct list *node; (node = list_pop(&parked));)
        stream_unpark(CONTAINER_OF(node, struct client_stream, queued));
}

static void announce(struct deferred *deferred) {
    struct dagent_worker *worker = CONTAINER_OF(deferred, struct dagent_worker, announce);
    dagent_worker_recheck(worker);
    worker->hooks.recheck_others(worker->hooks.context, worker->contested);
    worker->contested = false;
}

static void cut_stream(struct idmap_node *node, void *context UNUSED) {
    stream_cut(stream_of(node));
}

static void check_revocation(struct idmap_node *node, void *context UNUSED) {
    stream_check_revocation(stream_of(node));
}

void dagent_worker_cut_revoked(struct dagent_worker *worker) {
    LIST_EACH (node, &worker->links)
        idmap_each(&CONTAINER_OF(node, struct gagent_link, node)->streams, check_revocation, NULL);
}

void dagent_worker_cut_all(struct dagent_worker *worker) {
    LIST_EACH (node, &worker->links)
        idmap_each(&CONTAINER_OF(node, struct gagent_link, node)->streams, cut_stream, NULL);
}

static void on_tick(struct timer *timer) {
    struct dagent_worker *worker = CONTAINER_OF(timer, struct dagent_worker, tick);
    timer_repeat(worker->worker_context.scheduler, timer, TICK_MS);
    reattach_expire(worker, false);
    worker->windows.total->max = worker->worker_context.config->cluster.max_buffered;
    LIST_EACH (node, &worker->windows.grown)
        stream_update_window(CONTAINER_OF(node, struct client_stream, window.grown));
    LIST_EACH (node, &worker->links) { /* a GAgent that is paused or cut off cannot renew its leases */
        const struct peer *gagent = &CONTAINER_OF(node, struct gagent_link, node)->channel->peer;
        if (gagent->suspect)
            table_extend_leases(worker->table, gagent->owner_id);
    }
}

struct dagent_worker *dagent_worker_new(const struct worker_context *worker_context, struct table *table,
                                        const struct dagent_worker_hooks *hooks) {
    struct dagent_worker *worker = calloc(1, sizeof *worker);
    if (!worker || !(worker->signer = checkpoint_signer_new())) {
        free(worker);
        return NULL;
    }
    worker->worker_context = *worker_context;
    worker->table = table;
    worker->hooks = *hooks;
    list_init(&worker->links);
    list_init(&worker->parked);
    list_init(&worker->ended);
    list_init(&worker->windows.grown);
    worker->windows.total = &worker->own_total;
    worker->tick.fire = on_tick;
    timer_set(worker_context->scheduler, &worker->tick, 0);
    worker->reap.run = streams_reap;
    worker->announce.run = announce;
    return worker;
}

void dagent_worker_free(struct dagent_worker *worker) {
    if (!worker)
        return;
    reattach_expire(worker, true);
    streams_reap(&worker->reap);
    timer_cancel(&worker->tick);
    deferred_cancel(&worker->reap);
    deferred_cancel(&worker->announce);
    EVP_MAC_CTX_free(worker->signer);
    free(worker);
}
