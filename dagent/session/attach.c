/* How a stream begins, waits for its session if it must, and ends. */
#include <openssl/crypto.h>
#include <stdlib.h>

#include "common/config/routing.h"
#include "dagent/protocols.h"
#include "dagent/session/stream.h"

enum { PARK_MS = 1000, PARK_WAITS_MAX = 5 };

DEFINE_GAUGE(attached, "cssl_sessions_attached", "", "Sessions that this DAgent is serving.")
DEFINE_LIMIT_COUNTER(parking_full, "parked_attaches")
DEFINE_COUNTER(refused, "cssl_attaches_refused_total", "",
               "Attaches refused as stale, or as another GAgent's.")

uint32_t dagent_worker_streams_total(void) {
    return (uint32_t)MAX(metric_value(&attached), 0);
}

void client_stream_serve(struct client_stream *stream, const struct protocol *protocol, void *state) {
    stream->protocol = protocol;
    stream->protocol_state = state;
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

void stream_answer(struct gagent_link *link, uint64_t number, enum answer_kind kind,
                   const struct tls_cursor *cursor) {
    struct msg_answer answer = { number, (uint8_t)kind,
                                 cursor ? *cursor : (struct tls_cursor){ .update_owed = false } };
    msg_answer_send(link->channel, &answer, NO_PAYLOAD);
}

static void leave_parking(struct client_stream *stream) {
    timer_cancel(&stream->parking->timer);
    list_remove(&stream->queued);
    stream->parking = NULL;
    stream->worker->parked_count--;
}

static void parking_free(struct parking *parking) {
    parking->stream->worker->parked_bytes -= sizeof *parking + buffer_len(&parking->records);
    buffer_free(&parking->records);
    free(parking);
}

void stream_end(struct client_stream *stream) {
    struct dagent_worker *worker = stream->worker;
    struct parking *parking = stream->parking;
    if (stream_ended(stream))
        return;
    idmap_remove(&stream->link->streams, &stream->by_number);
    stream->link = NULL;
    stream_set_state(stream, STREAM_ENDED);
    if (parking) {
        leave_parking(stream);
        parking_free(parking);
    }
    if (stream->session)
        table_leave(worker->table, stream->session, &stream->layer.cursor);
    list_append(&worker->ended, &stream->queued);
    deferred_schedule(worker->worker_context.scheduler, &worker->reap);
}

void streams_reap(struct deferred *deferred) {
    struct dagent_worker *worker = CONTAINER_OF(deferred, struct dagent_worker, reap);
    for (struct list *node; (node = list_pop(&worker->ended));) {
        struct client_stream *stream = CONTAINER_OF(node, struct client_stream, queued);
        log_debug(LOG_CONN "stream ended", stream->by_number.key);
        if (stream->protocol)
            stream->protocol->on_close(stream->protocol_state);
        if (stream->session) {
            record_layer_wipe(&stream->layer);
            table_unpin(worker->table, stream->session);
        }
        metric_add(&attached, -1);
        free(stream);
    }
}

static void refuse(struct client_stream *stream, enum answer_kind kind) {
    stream_answer(stream->link, stream->by_number.key, kind, NULL);
    stream_end(stream);
}

static bool start_record_layer(struct client_stream *stream, const struct msg_session *session,
                               const struct tls_cursor *cursor) {
    struct tls_secrets secrets = { .version = session->version,
                                   .suite = session->suite,
                                   .fragment_limit = session->fragment_limit };
    bool ok = secrets_from_fields(&secrets, session->client_secret, session->server_secret) &&
              record_layer_init(&stream->layer, &secrets, TLS_SERVER, cursor);
    OPENSSL_cleanse(&secrets, sizeof secrets);
    return ok;
}

static bool start_protocol(struct client_stream *stream, const struct msg_session *session,
                           const struct msg_attach *attach) {
    if (attach->kind == ATTACH_INPUT_LOST) {
        http1_answer_lost_request(stream);
        return true;
    }
    if (attach->movable) {
        stream_set_state(stream, STREAM_RESTING);
        return http1_serve(stream);
    }
    stream_grant_credit(stream); /* tells the GAgent that no miss will come, so that it keeps nothing */
    struct dagent_worker *worker = stream->worker;
    if (attach->kind == ATTACH_RELAY) {
        struct relay_state relay;
        if (!worker->hooks.take_relay(worker->hooks.context, attach->id, &relay))
            return false;
        if (relay.shut)
            stream_set_state(stream, STREAM_SHUT);
        return relay_resume(stream, &relay);
    }
    const struct config_listener *listener =
        routing_listener(worker->worker_context.config, session->listener);
    if (!listener || listener->mode == MODE_TCP)
        return relay_serve(stream);
    /* Never a relay, whatever the GAgent says: it would let a client write its own identity headers. */
    return bytes_equal(session->alpn, BYTES_LITERAL("h2")) && http2_serve(stream);
}

static void start(struct client_stream *stream, const struct msg_attach *attach) {
    log_debug(LOG_CONN "attached for gagent %s at epoch %" PRIu32, attach->stream,
              stream->link->channel->peer.name, attach->epoch);
    stream_set_state(stream, STREAM_ACTIVE);
    stream->replayed_until = attach->cursor.read.count + attach->seen;
    stream->rested_at = attach->cursor.read.count;
    struct msg_session session;
    if (!msg_session_decode(session_fields(stream->session), &session) ||
        !start_record_layer(stream, &session, &attach->cursor)) {
        stream->layer.cursor = attach->cursor; /* the table's fence must not go back */
        stream_cut(stream);
    } else if (!start_protocol(stream, &session, attach)) {
        stream_cut(stream);
    }
}

/* False if the stream has to wait. `contested` is the parking's, or NULL before the stream is parked. */
static bool try_to_start(struct client_stream *stream, const struct msg_attach *attach, bool *contested) {
    struct dagent_worker *worker = stream->worker;
    if (attach->kind == ATTACH_RELAY && !worker->hooks.take_relay(worker->hooks.context, attach->id, NULL))
        return false;
    enum claim_result result = table_claim(worker->table, attach, &stream->link->owner, &stream->session);
    if (result == CLAIM_CONTESTED && contested && !*contested) {
        *contested = worker->contested = true;
        deferred_schedule(worker->worker_context.scheduler, &worker->announce);
    }
    if (result == CLAIM_UNKNOWN || result == CLAIM_CONTESTED)
        return false;
    if (result == CLAIM_FOREIGN || result == CLAIM_STALE) {
        metric_add(&refused, 1);
        log_info(LOG_CONN "refused an attach from gagent %s: %s", attach->stream,
                 stream->link->channel->peer.name,
                 result == CLAIM_STALE ? "this DAgent has been further in the session"
                                       : "the session is another GAgent's");
    }
    if (result == CLAIMED)
        start(stream, attach);
    else
        refuse(stream, result == CLAIM_RELEASED ? ANSWER_MISS : ANSWER_REFUSED);
    return true;
}

static void on_park_timer(struct timer *timer) {
    struct parking *parking = CONTAINER_OF(timer, struct parking, timer);
    struct dagent_worker *worker = parking->stream->worker;
    bool hopeful = parking->attach.kind == ATTACH_RELAY || worker->hooks.copying(worker->hooks.context);
    if (hopeful && ++parking->waits < PARK_WAITS_MAX)
        timer_set(worker->worker_context.scheduler, timer, PARK_MS);
    else
        refuse(parking->stream, ANSWER_MISS);
}

static bool parking_has_room(const struct dagent_worker *worker, size_t len) {
    bool has_room = worker->parked_bytes + len <= PARKED_BYTES_MAX;
    metric_add(&parking_full, !has_room);
    return has_room;
}

void stream_park_records(struct client_stream *stream, struct bytes records) {
    if (parking_has_room(stream->worker, records.len) && buffer_append(&stream->parking->records, records))
        stream->worker->parked_bytes += records.len;
    else
        refuse(stream, ANSWER_MISS);
}

static void park(struct client_stream *stream, struct parking *parking) {
    struct dagent_worker *worker = stream->worker;
    worker->parked_bytes += sizeof *parking;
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

void stream_attach(struct gagent_link *link, const struct msg_attach *attach) {
    struct client_stream *stream = calloc(1, sizeof *stream);
    if (stream)
        stream->by_number.key = attach->stream;
    if (!stream || !idmap_insert(&link->streams, &stream->by_number)) {
        free(stream);
        stream_answer(link, attach->stream, ANSWER_MISS, NULL);
        return;
    }
    metric_add(&attached, 1);
    stream->worker = link->worker;
    stream->link = link;
    stream->client = attach->client;
    stream->local = attach->local;
    stream->credit = (int32_t)WINDOW - (int32_t)MIN(attach->backlog, WINDOW + WINDOW_SLACK);
    stream->receive_window = (int32_t)WINDOW_FIRST_UP;
    if (try_to_start(stream, attach, NULL))
        return;
    struct parking *parking =
        parking_has_room(link->worker, sizeof *parking) ? malloc(sizeof *parking) : NULL;
    if (!parking) {
        refuse(stream, ANSWER_MISS);
        return;
    }
    *parking = (struct parking){ .attach = *attach, .timer.fire = on_park_timer, .stream = stream };
    timer_set(link->worker->worker_context.scheduler, &parking->timer, PARK_MS);
    park(stream, parking);
    /* A push on another thread, between our look and our parking, saw nobody to tell. */
    stream_unpark(stream);
}
