/* Streams that outlive their link. Such a stream has no room, so its backend is not read, and it seals
 * nothing. Its GAgent may attach it again over a new link to the same worker; it goes on if the record counts
 * agree. */
#include <stdlib.h>

#include "dagent/session/stream.h"

struct postponed { /* what a protocol has written without room, such as the head from an HTTP/2 backend */
    struct buffer plaintext;
    bool rests;
};

DEFINE_LIMIT_COUNTER(unclaimed, "unlinked_streams")

static struct client_stream *stream_of(struct idmap_node *node) {
    return node ? CONTAINER_OF(node, struct client_stream, by_number) : NULL;
}

static bool has_ended(const struct gagent_link *link) {
    return link->channel == &link->ended_channel;
}

/* It is twice the GAgent's wait, since that may notice the link's end later than we do. */
static uint64_t keep_ms(const struct dagent_worker *worker) {
    if (worker->duty & DUTY_REPLACED) /* new links go to the successor */
        return 0;
    return worker->duty & DUTY_DRAINING ? 2 * REATTACH_WAIT_DRAINING_MS : 2 * REATTACH_WAIT_MS;
}

static void end_stream(struct idmap_node *node, void *context UNUSED) {
    stream_end(stream_of(node));
}

static void announce(struct dagent_worker *worker) { /* others may wait for the sessions that were let go */
    deferred_schedule(worker->worker_context.scheduler, &worker->announce);
}

static void link_free(struct gagent_link *link) {
    idmap_each(&link->streams, end_stream, NULL);
    idmap_free(&link->streams);
    list_remove(&link->node);
    announce(link->worker);
    free(link);
}

/* Without its client a protocol no longer waits for room, and would go on to run requests. */
static void end_unless_it_can_wait(struct idmap_node *node, void *context UNUSED) {
    struct client_stream *stream = stream_of(node);
    if (!stream->protocol || stream->input == RECEIVED_CUT ||
        !(stream_may_seal(stream) || stream->state == STREAM_SHUT))
        stream_end(stream);
}

void reattach_keep_streams(struct gagent_link *link) {
    struct dagent_worker *worker = link->worker;
    const struct channel *channel = link->channel;
    link->ended_channel =
        (struct channel){ .peer = channel->peer, .index = channel->index, .failure = "it has ended" };
    link->channel = &link->ended_channel;
    link->ended_ms = worker->worker_context.scheduler->now_ms;
    idmap_each(&link->streams, end_unless_it_can_wait, NULL);
    if (link->streams.count == 0 || keep_ms(worker) == 0 || !(channel->peer.features & FEATURE_REATTACH))
        link_free(link);
    else
        announce(worker);
}

void reattach_expire(struct dagent_worker *worker, bool all) {
    LIST_EACH (node, &worker->links) {
        struct gagent_link *link = CONTAINER_OF(node, struct gagent_link, node);
        bool is_late = worker->worker_context.scheduler->now_ms - link->ended_ms >= keep_ms(worker);
        if (!has_ended(link) || !(all || is_late || link->streams.count == 0))
            continue;
        metric_add(&unclaimed, is_late ? (int64_t)link->streams.count : 0);
        link_free(link);
    }
}

/* The worker's list is in the order in which the links opened. */
void reattach_on_end(struct gagent_link *link) {
    LIST_EACH (node, &link->worker->links) {
        struct gagent_link *earlier = CONTAINER_OF(node, struct gagent_link, node);
        if (earlier == link)
            return;
        if (has_ended(earlier) && earlier->owner.owner_id == link->owner.owner_id &&
            earlier->channel->index == link->channel->index)
            link_free(earlier);
    }
}

static void end_if_contested(struct idmap_node *node, void *context UNUSED) {
    struct client_stream *stream = stream_of(node);
    if (table_is_contested(stream->worker->table, stream->session)) {
        stream_end(stream);
        announce(stream->worker);
    }
}

void reattach_yield_contested(struct gagent_link *link) {
    if (has_ended(link) && atomic_exchange(&link->owner.superseded, false))
        idmap_each(&link->streams, end_if_contested, NULL);
}

bool client_stream_is_linked(const struct client_stream *stream) {
    return stream->link && !stream->link->channel->failure;
}

/* Its old link may still look sound from here. */
static struct client_stream *find_stream(const struct gagent_link *link, const struct msg_reattach *message) {
    LIST_EACH (node, &link->worker->links) {
        const struct gagent_link *old = CONTAINER_OF(node, struct gagent_link, node);
        struct client_stream *stream = stream_of(idmap_find(&old->streams, message->stream));
        if (!stream || !stream->protocol || old->owner.owner_id != link->owner.owner_id)
            continue;
        struct session_id id = session_id_of(stream->session);
        if (memcmp(&id, &message->id, sizeof id) == 0)
            return stream;
    }
    return NULL;
}

bool reattach_counts_agree(const struct msg_reattach *message, const struct tls_cursor *cursor) {
    return message->received == cursor->write.count && message->kept_from <= cursor->read.count &&
           cursor->read.count <= message->sent;
}

void reattach_accept(struct client_stream *stream, const struct msg_reattach *message) {
    struct channel *channel = stream->link->channel;
    stream->path = (struct stream_path){ 0 };
    stream->credit = stream_first_credit(message->backlog);
    window_start(&stream->window, &stream->worker->windows, channel);
    struct msg_reattached answer = {
        .stream = message->stream,
        .taken = stream->layer.cursor.read.count,
        .credit = stream->window.size - stream->held, /* which earns its credit once the backend takes it */
        .client = stream->client,
        .local = stream->local,
    };
    struct msg_session session;
    if (msg_session_decode(session_fields(stream->session), &session))
        answer.replicas = session.replicas;
    msg_reattached_send(channel, &answer, NO_PAYLOAD);
}

bool reattach_postpone(struct client_stream *stream, const struct bytes *parts, size_t part_count,
                       bool rests) {
    /* A relay's slot would not hold the bytes. It writes only what it had room for, in any case. */
    if (client_stream_is_linked(stream) || !stream->protocol || stream->protocol->describe)
        return false;
    struct postponed *postponed = stream->postponed;
    if (!postponed && (postponed = stream->postponed = malloc(sizeof *postponed)))
        postponed->plaintext = (struct buffer){ .secret = true };
    bool fits = postponed != NULL;
    for (size_t i = 0; fits && i < part_count; i++)
        fits = buffer_len(&postponed->plaintext) + parts[i].len <= CLIENT_STREAM_SLACK &&
               buffer_append(&postponed->plaintext, parts[i]);
    if (fits)
        postponed->rests = rests;
    else
        stream_end(stream);
    return true;
}

void reattach_free_postponed(struct client_stream *stream) {
    if (stream->postponed)
        buffer_free(&stream->postponed->plaintext);
    free(stream->postponed);
    stream->postponed = NULL;
}

/* If the answer has made the new link fail, the output waits for the next one. */
static void send_postponed(struct client_stream *stream) {
    if (!stream->postponed || !client_stream_is_linked(stream))
        return;
    struct bytes plaintext = buffer_bytes(&stream->postponed->plaintext);
    client_stream_write(stream, &plaintext, 1, stream->postponed->rests ? WRITE_REST : WRITE_MORE);
    reattach_free_postponed(stream);
}

static bool move_to_link(struct client_stream *stream, struct gagent_link *link) {
    struct gagent_link *old = stream->link;
    idmap_remove(&old->streams, &stream->by_number);
    list_remove(&stream->queued);
    stream->link = link;
    return idmap_insert(&link->streams, &stream->by_number);
}

/* The GAgent may have missed the last checkpoint, or be a new process that has none. */
static void renew_checkpoint(struct client_stream *stream) {
    stream_report_rest(stream, true);
    if (!stream_ended(stream) && stream->protocol->on_checkpoint_wanted)
        stream->protocol->on_checkpoint_wanted(stream->protocol_state);
}

void stream_reattach(struct gagent_link *link, const struct msg_reattach *message) {
    struct client_stream *stream = find_stream(link, message);
    if (!stream) {
        stream_restore(link, message);
        return;
    }
    if (!table_reclaim(link->worker->table, stream->session, message->epoch, &link->owner)) {
        stream_answer(link, message->stream, ANSWER_MISS);
        return;
    }
    channel_fail(stream->link->channel, "its GAgent has given it up");
    /* With another epoch, the flow has been at another DAgent since, whatever the counts say. */
    bool agreed =
        stream->epoch == message->attach_epoch && reattach_counts_agree(message, &stream->layer.cursor);
    if (!move_to_link(stream, link) || !agreed) {
        log_debug(LOG_CONN "cannot go on over a new link: its GAgent has sent %" PRIu64
                           " records and received %" PRIu64 ", and we have read %" PRIu64
                           " and sealed %" PRIu64,
                  message->stream, message->sent, message->received, stream->layer.cursor.read.count,
                  stream->layer.cursor.write.count);
        stream_refuse(stream, ANSWER_MISS, NULL);
        announce(link->worker);
        return;
    }
    log_debug(LOG_CONN "attached again for gagent %s", message->stream, link->channel->peer.name);
    reattach_accept(stream, message);
    send_postponed(stream);
    renew_checkpoint(stream);
    stream_offer_room(stream);
}
