/* From a protocol to the client: plaintext is sealed straight into the GAgent's channel. */
#include "dagent/session/stream.h"

struct output { /* of one frame to the GAgent */
    const struct bytes *parts;
    size_t part_count;
    bool probe;                  /* an empty record */
    const enum tls_alert *alert; /* NULL, or follows the parts */
    enum stream_then then;
    const struct bytes *state; /* NULL if the frame carries no checkpoint */
};

bool stream_at_rest(const struct client_stream *stream) {
    return stream->state == STREAM_RESTING && (stream->input == RECEIVING || stream->input == RECEIVED_FIN) &&
           record_layer_at_boundary(&stream->layer) &&
           (stream->kind == KIND_HTTP1 || stream->base_position.count == stream->layer.cursor.read.count);
}

/* Records that the network sees must never have their nonces used again after a failover. The next DAgent
 * will use the nonce of a frame's first record, which therefore stays sealed, and then the next key, so
 * nothing goes bare under a key that is newer than the GAgent knows. */
static bool may_go_bare(const struct client_stream *stream, const struct channel *channel,
                        const struct output *output, size_t len) {
    const struct record_layer *layer = &stream->layer;
    return channel_may_send_bare(channel, len) && !output->alert && record_layer_keeps_key(layer, len) &&
           layer->suite->version == TLS_VERSION_13 &&
           layer->cursor.write.generation == stream->confirmed_generation;
}

/* `first` is NULL unless the payload goes bare. */
static bool seal_output(struct client_stream *stream, const struct output *output, struct writer *first,
                        struct writer *out) {
    struct record_layer *layer = &stream->layer;
    return record_layer_seal_split(layer, output->parts, output->part_count, first, out) &&
           (!output->probe || record_layer_seal_empty(layer, out)) &&
           (!output->alert || record_layer_seal_alert(layer, *output->alert, out));
}

/* False if the stream has ended, as it does if the output cannot be sealed. */
static bool send_down(struct client_stream *stream, const struct output *output) {
    client_stream_touch(stream);
    size_t len = output->probe;
    for (size_t i = 0; i < output->part_count; i++)
        len += output->parts[i].len;
    struct channel *channel = stream_channel(stream, len);
    uint8_t sealed_state[CHECKPOINT_STATE_MAX + CHECKPOINT_OVERHEAD];
    struct msg_records_down down = { .stream = stream->by_number.key, .then = (uint8_t)output->then };
    if (output->state && output->state->len <= CHECKPOINT_STATE_MAX &&
        client_stream_keeps_checkpoints(stream))
        down.state = bytes_of(sealed_state, output->state->len + CHECKPOINT_OVERHEAD);
    bool bare = may_go_bare(stream, channel, output, len);
    uint8_t first_record[ONE_BYTE_RECORD_LEN];
    struct writer first = writer_of(first_record, sizeof first_record);
    down.first = bytes_of(first_record, bare ? sizeof first_record : 0);
    size_t max = record_layer_sealed_max(&stream->layer, len);
    struct writer out = writer_of(msg_records_down_reserve(channel, &down, max), max);
    if (!out.at) { /* the channel has failed, and the GAgent will go on from its cursor */
        stream_end(stream);
        return false;
    }
    if (output->then == THEN_REST)
        stream_forget_base(stream);
    if (!seal_output(stream, output, bare ? &first : NULL, &out) ||
        (down.state.len > 0 && !stream_seal_checkpoint(stream, PART_STATE, *output->state, sealed_state))) {
        log_warning(LOG_CONN "cannot seal a record: memory is short, or the key is used up", down.stream);
        stream_cut(stream);
        return false;
    }
    stream_advance_fence(stream);
    down.cursor = stream_cursor(stream);
    if (bare)
        channel_send_next_bare(channel, out.len);
    msg_records_down_commit(channel, &down, out.len);
    stream->credit -= (int32_t)(first.len + out.len);
    stream_path_count(&stream->path, out.len, stream->worker->worker_context.scheduler->now_ms);
    if (down.then == THEN_REST)
        stream_path_rest(&stream->path);
    if (down.then == THEN_END)
        stream_end(stream);
    return !stream_ended(stream);
}

static void send_more(struct client_stream *stream, struct output output, enum stream_state next) {
    static const struct bytes no_state; /* which only signs the cursor */
    stream_set_state(stream, next);
    if (stream->kind == KIND_HTTP1 && stream_at_rest(stream)) {
        output.then = THEN_REST;
        output.state = &no_state;
    }
    send_down(stream, &output);
    client_stream_room(stream); /* so that on_room follows if this has used up the room */
}

void stream_cut(struct client_stream *stream) {
    if (stream_ended(stream))
        return;
    struct msg_records_down down = { .stream = stream->by_number.key, .then = THEN_CUT };
    msg_records_down_send(stream_channel(stream, 0), &down, NO_PAYLOAD);
    stream_end(stream);
}

void stream_report_rest(struct client_stream *stream, bool again) {
    if (stream->kind == KIND_HTTP1 && stream_at_rest(stream) &&
        (again || stream->base_position.count != stream->layer.cursor.read.count))
        send_more(stream, (struct output){ 0 }, STREAM_RESTING);
}

void stream_send_alert(struct client_stream *stream, enum tls_alert alert) {
    if (!stream_may_seal(stream))
        return;
    stream_set_state(stream, STREAM_SHUT);
    send_down(stream, &(struct output){ .alert = &alert, .then = THEN_FIN });
}

/* Once nothing more may be sealed, only the way in which it ends is left to say. */
static void finish_after_shut(struct client_stream *stream, enum write_end then) {
    if (then != WRITE_CLOSE && then != WRITE_CUT)
        return;
    if (stream->state == STREAM_SHUT) /* a reset could destroy what the client has yet to read */
        send_down(stream, &(struct output){ .then = THEN_END });
    else
        stream_cut(stream);
}

void client_stream_write(struct client_stream *stream, const struct bytes *parts, size_t part_count,
                         enum write_end then) {
    if (stream_ended(stream))
        return;
    if (!stream_may_seal(stream)) {
        finish_after_shut(stream, then);
        return;
    }
    if (then <= WRITE_REST && reattach_postpone(stream, parts, part_count, then == WRITE_REST))
        return;
    if (then == WRITE_REST && stream->drain == DRAIN_CLOSE)
        then = WRITE_CLOSE;
    if (then == WRITE_MORE || then == WRITE_REST) {
        send_more(stream, (struct output){ .parts = parts, .part_count = part_count },
                  then == WRITE_REST ? STREAM_RESTING : STREAM_ACTIVE);
        return;
    }
    /* A cut is sent as a fatal alert: a reset could overtake the data, and no client mistakes the alert for a
     * clean end. */
    enum tls_alert alert = then == WRITE_CUT ? ALERT_INTERNAL_ERROR : ALERT_CLOSE_NOTIFY;
    stream_set_state(stream, STREAM_SHUT);
    send_down(stream, &(struct output){ .parts = parts,
                                        .part_count = part_count,
                                        .alert = &alert,
                                        .then = then == WRITE_SHUT ? THEN_FIN : THEN_END });
}

void client_stream_write_checkpoint(struct client_stream *stream, const struct bytes *parts,
                                    size_t part_count, struct bytes state) {
    if (stream_may_seal(stream) && !reattach_postpone(stream, parts, part_count, false))
        send_more(stream, (struct output){ .parts = parts, .part_count = part_count, .state = &state },
                  STREAM_ACTIVE);
}

void client_stream_probe(struct client_stream *stream) {
    if (stream_may_seal(stream) && client_stream_is_linked(stream))
        send_more(stream, (struct output){ .probe = true },
                  stream->kind == KIND_HTTP1 ? stream->state : STREAM_ACTIVE);
}

/* RFC 5246, 7.2.2. A client that does not read gets no answer, so that it cannot overrun the window. */
void stream_decline_renegotiation(struct client_stream *stream) {
    static const enum tls_alert alert = ALERT_NO_RENEGOTIATION;
    if (stream_may_seal(stream) && stream->credit > 0)
        send_more(stream, (struct output){ .alert = &alert },
                  stream->kind == KIND_HTTP1 ? stream->state : STREAM_ACTIVE);
}

size_t client_stream_room(struct client_stream *stream) {
    if (stream_ended(stream))
        return 0;
    if (stream->state == STREAM_SHUT ||
        stream->state == STREAM_ABANDONED) /* writes go nowhere, so none need wait */
        return WINDOW;
    bool congested = !client_stream_is_linked(stream) ||
                     stream_path_congested(&stream->path, stream->link->channel,
                                           stream->worker->worker_context.scheduler->now_ms);
    if (congested)
        blocked_streams_add(&stream->link->blocked, &stream->queued, &stream->path);
    /* Less than a record's worth is not worth a read; credit for the rest of the window is on its way. */
    if (!congested && stream->credit >= RECORD_PLAINTEXT_MAX)
        return MIN((size_t)stream->credit, WINDOW);
    stream->wants_room = stream->path.waiting = true;
    return 0;
}

void stream_offer_room(struct client_stream *stream) {
    if (!stream->wants_room || client_stream_room(stream) == 0)
        return;
    stream->wants_room = false;
    if (stream->protocol)
        stream->protocol->on_room(stream->protocol_state);
}

void stream_on_credit(struct client_stream *stream, int64_t change) {
    stream->credit = credit_add(stream->credit, change);
    if (!stream->parking)
        stream_offer_room(stream);
}
