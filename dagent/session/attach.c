/* How a stream begins, waits for its session if it must, and ends. */
#include <stdlib.h>

#include "dagent/session/stream.h"

enum { PARK_MS = 1000, PARK_WAITS_MAX = 5 };

DEFINE_GAUGE(attached, "cssl_sessions_attached", "", "Sessions that this DAgent is serving.")
DEFINE_LIMIT_COUNTER(parking_full, "parked_attaches")
DEFINE_COUNTER(refused, "cssl_attaches_refused_total", "",
               "Attaches refused as stale, as forged, or as another GAgent's.")

static _Atomic uint32_t streams_total;
static _Atomic size_t parked_bytes_total;

uint32_t dagent_worker_streams_total(void) {
    return streams_total;
}

void client_stream_serve(struct client_stream *stream, const struct protocol *protocol, void *state) {
    stream->protocol = protocol;
    stream->protocol_state = state;
    if (protocol->describe)
        stream_slot_begin(stream);
}

struct worker_context *client_stream_context(const struct client_stream *stream) {
    return &stream->worker->worker_context;
}

void client_stream_info(const struct client_stream *stream, struct connection_info *info) {
    info->number = stream->by_number.key;
    info->client = stream->client;
    info->local = stream->local;
    if (!msg_session_decode(session_fields(stream->session), &info->session))
        memset(&info->session, 0, sizeof info->session);
    info->session.client_secret = info->session.server_secret = (struct bytes){ 0 };
}

void stream_answer(struct gagent_link *link, uint64_t number, enum answer_kind kind) {
    msg_answer_send(link->channel, &(struct msg_answer){ .stream = number, .kind = (uint8_t)kind },
                    NO_PAYLOAD);
}

static size_t parking_size(const struct attach *attach) {
    return sizeof(struct parking) + attach->message.state.len + attach->base.len;
}

static void leave_parking(struct client_stream *stream) {
    timer_cancel(&stream->parking->timer);
    list_remove(&stream->queued);
    stream->parking = NULL;
    stream->worker->parked_count--;
}

static void count_parked(struct dagent_worker *worker, size_t added, size_t removed) {
    worker->parked_bytes += added - removed;
    parked_bytes_total += added - removed;
}

static void parking_free(struct parking *parking) {
    count_parked(parking->stream->worker, 0, parking_size(&parking->attach) + buffer_len(&parking->records));
    buffer_free(&parking->records);
    free(parking);
}

void stream_end(struct client_stream *stream) {
    struct dagent_worker *worker = stream->worker;
    struct parking *parking = stream->parking;
    if (stream_ended(stream))
        return;
    client_stream_touch(stream);
    idmap_remove(&stream->link->streams, &stream->by_number);
    stream->link = NULL;
    window_stop(&stream->window, &worker->windows);
    stream_set_state(stream, STREAM_ENDED);
    if (parking) {
        leave_parking(stream);
        parking_free(parking);
    }
    if (stream->session) {
        struct tls_cursor cursor = stream_cursor(stream);
        table_leave(worker->table, stream->session, &cursor, stream->layer.cursor.read.count);
    }
    list_append(&worker->ended, &stream->queued);
    deferred_schedule(worker->worker_context.scheduler, &worker->reap);
}

void streams_reap(struct deferred *deferred) {
    struct dagent_worker *worker = CONTAINER_OF(deferred, struct dagent_worker, reap);
    for (struct list *node; (node = list_pop(&worker->ended));) {
        struct client_stream *stream = CONTAINER_OF(node, struct client_stream, queued);
        log_debug(LOG_CONN "stream ended", stream->by_number.key);
        stream_slot_free(stream);
        reattach_free_postponed(stream);
        if (stream->protocol)
            stream->protocol->on_close(stream->protocol_state);
        if (stream->session) {
            record_layer_wipe(&stream->layer);
            if (stream->has_cipher)
                checkpoint_cipher_wipe(&stream->cipher);
            table_unpin(worker->table, stream->session);
        }
        metric_add(&attached, -1);
        streams_total--;
        free(stream);
    }
}

void stream_refuse(struct client_stream *stream, enum answer_kind kind, const char *why) {
    if (kind == ANSWER_REFUSED) {
        metric_add(&refused, 1);
        log_info(LOG_CONN "refused an attach from gagent %s: %s", stream->by_number.key,
                 stream->link->channel->peer.name, why);
    }
    stream_answer(stream->link, stream->by_number.key, kind);
    stream_end(stream);
}

/* False if the stream has to wait. `contested` is the parking's, or NULL before the stream is parked. */
static bool try_to_start(struct client_stream *stream, const struct attach *attach, bool *contested) {
    struct dagent_worker *worker = stream->worker;
    const struct msg_attach *message = &attach->message;
    if (message->kind == ATTACH_RELAY && !worker->hooks.take_relay(worker->hooks.context, message->id, NULL))
        return false;
    enum claim_result result = table_claim(worker->table, message, &stream->link->owner, &stream->session);
    if (result == CLAIM_CONTESTED && contested && !*contested) {
        *contested = worker->contested = true;
        deferred_schedule(worker->worker_context.scheduler, &worker->announce);
    }
    if (result == CLAIMED)
        stream_start(stream, attach);
    else if (result == CLAIM_RELEASED)
        stream_refuse(stream, ANSWER_MISS, NULL);
    else if (result == CLAIM_FOREIGN)
        stream_refuse(stream, ANSWER_REFUSED, "the session is another GAgent's");
    else if (result == CLAIM_STALE)
        stream_refuse(stream, ANSWER_REFUSED, "this DAgent has been further in the session");
    else if (result == CLAIM_AHEAD)
        stream_refuse(stream, ANSWER_REFUSED,
                      "its cursor is ahead of this DAgent, the session's only replica");
    return result != CLAIM_UNKNOWN && result != CLAIM_CONTESTED;
}

static void on_park_timer(struct timer *timer) {
    struct parking *parking = CONTAINER_OF(timer, struct parking, timer);
    struct dagent_worker *worker = parking->stream->worker;
    bool hopeful =
        parking->attach.message.kind == ATTACH_RELAY || worker->hooks.copying(worker->hooks.context);
    if (hopeful && ++parking->waits < PARK_WAITS_MAX)
        timer_set(worker->worker_context.scheduler, timer, PARK_MS);
    else
        stream_refuse(parking->stream, ANSWER_MISS, NULL);
}

static bool parking_has_room(size_t len) {
    bool has_room = parked_bytes_total + len <= PARKED_BYTES_MAX;
    metric_add(&parking_full, !has_room);
    return has_room;
}

void stream_park_records(struct client_stream *stream, struct bytes records) {
    if (parking_has_room(records.len) && buffer_append(&stream->parking->records, records))
        count_parked(stream->worker, records.len, 0);
    else
        stream_refuse(stream, ANSWER_MISS, NULL);
}

static void park(struct client_stream *stream, struct parking *parking) {
    struct dagent_worker *worker = stream->worker;
    count_parked(worker, parking_size(&parking->attach), 0);
    stream->parking = parking;
    list_append(&worker->parked, &stream->queued);
    worker->parked_count++;
    stream_set_state(stream, STREAM_PARKED);
}

void stream_unpark(struct client_stream *stream) {
    struct parking *parking = stream->parking;
    stream->parking = NULL; /* so that it outlives whatever becomes of the stream */
    list_remove(&stream->queued);
    if (!try_to_start(stream, &parking->attach, &parking->contested)) {
        stream->parking = parking;
        list_append(&stream->worker->parked, &stream->queued);
        return;
    }
    timer_cancel(&parking->timer);
    stream->worker->parked_count--;
    stream_on_records(stream, buffer_bytes(&parking->records));
    static const enum request_kind deferred[] = { REQUEST_INPUT_END, REQUEST_INPUT_CUT, REQUEST_CLOSE };
    for (size_t i = 0; i < ARRAY_LEN(deferred) && !stream_ended(stream); i++)
        if (parking->requests & 1U << deferred[i])
            stream_on_request(stream, &(struct msg_request){ .kind = (uint8_t)deferred[i] });
    parking_free(parking);
}

/* The attach's checkpoint is copied, because its frame will be gone. */
static struct parking *parking_new(struct client_stream *stream, const struct attach *attach) {
    struct parking *parking = parking_has_room(parking_size(attach)) ? malloc(parking_size(attach)) : NULL;
    if (!parking)
        return NULL;
    *parking = (struct parking){ .attach = *attach, .timer.fire = on_park_timer, .stream = stream };
    struct bytes state = attach->message.state;
    bytes_copy(parking->checkpoint, state);
    bytes_copy(parking->checkpoint + state.len, attach->base);
    parking->attach.message.state.at = parking->checkpoint;
    parking->attach.base.at = parking->checkpoint + state.len;
    return parking;
}

struct client_stream *stream_new(struct gagent_link *link, uint64_t number) {
    struct client_stream *stream = calloc(1, sizeof *stream);
    if (stream)
        stream->by_number.key = number;
    if (!stream || !idmap_insert(&link->streams, &stream->by_number)) {
        free(stream);
        stream_answer(link, number, ANSWER_MISS);
        return NULL;
    }
    metric_add(&attached, 1);
    streams_total++;
    stream->worker = link->worker;
    stream->link = link;
    return stream;
}

void stream_attach(struct gagent_link *link, const struct attach *attach) {
    const struct msg_attach *message = &attach->message;
    struct client_stream *stream = stream_new(link, message->stream);
    if (!stream)
        return;
    stream->client = message->client;
    stream->local = message->local;
    stream->credit = stream_first_credit(message->backlog);
    window_start(&stream->window, &link->worker->windows, link->channel);
    stream->window.owed = (int32_t)(stream->window.size - WINDOW_FIRST_UP);
    if (try_to_start(stream, attach, NULL))
        return;
    struct parking *parking = parking_new(stream, attach);
    if (!parking) {
        stream_refuse(stream, ANSWER_MISS, NULL);
        return;
    }
    timer_set(link->worker->worker_context.scheduler, &parking->timer, PARK_MS);
    park(stream, parking);
    /* Another thread may have added the session just before we parked, and so has not woken this worker. */
    stream_unpark(stream);
}
