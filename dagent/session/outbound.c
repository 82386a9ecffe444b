/* From a protocol to the client: plaintext is sealed straight into the GAgent's channel. */
#include "dagent/session/stream.h"

bool stream_at_rest(const struct client_stream *stream) {
    return stream->state == STREAM_RESTING && (stream->input == RECEIVING || stream->input == RECEIVED_FIN) &&
           record_layer_at_boundary(&stream->layer);
}

/* `alert` is NULL, or follows the parts. False if it could not be sealed, and then the stream is cut. */
static bool send_down(struct client_stream *stream, const struct bytes *parts, size_t part_count,
                      const enum tls_alert *alert, enum stream_then then) {
    struct channel *channel = stream->link->channel;
    size_t len = 0;
    for (size_t i = 0; i < part_count; i++)
        len += parts[i].len;
    struct msg_records_down down = { .stream = stream->by_number.key, .then = (uint8_t)then };
    size_t max = record_layer_sealed_max(&stream->layer, len);
    struct writer out = writer_of(msg_records_down_reserve(channel, &down, max), max);
    if (!out.at) { /* the channel has failed, and the GAgent will go on from its cursor */
        stream_end(stream);
        return false;
    }
    if ((len > 0 && !record_layer_seal(&stream->layer, parts, part_count, &out)) ||
        (alert && !record_layer_seal_alert(&stream->layer, *alert, &out))) {
        log_warning(LOG_CONN "cannot seal a record: memory is short, or the key is used up", down.stream);
        down.then = THEN_CUT;
        out.len = 0;
    }
    down.cursor = stream->layer.cursor;
    msg_records_down_commit(channel, &down, out.len);
    stream->credit -= (int32_t)out.len;
    if (down.then == THEN_REST)
        stream->rested_at = down.cursor.read.count;
    if (down.then == THEN_END || down.then == THEN_CUT)
        stream_end(stream);
    return !stream_ended(stream);
}

void stream_cut(struct client_stream *stream) {
    if (stream_ended(stream))
        return;
    struct msg_records_down down = { .stream = stream->by_number.key, .then = THEN_CUT };
    msg_records_down_send(stream->link->channel, &down, NO_PAYLOAD);
    stream_end(stream);
}

void stream_report_rest(struct client_stream *stream) {
    if (stream_at_rest(stream) && stream->rested_at != stream->layer.cursor.read.count)
        send_down(stream, NULL, 0, NULL, THEN_REST);
}

void stream_send_alert(struct client_stream *stream, enum tls_alert alert) {
    if (!stream_may_seal(stream))
        return;
    stream_set_state(stream, STREAM_SHUT);
    send_down(stream, NULL, 0, &alert, THEN_FIN);
}

/* Once nothing more may be sealed, only the way in which it ends is left to say. */
static void finish_after_shut(struct client_stream *stream, enum write_end then) {
    if (then != WRITE_CLOSE && then != WRITE_CUT)
        return;
    if (stream->state == STREAM_SHUT) /* a reset could destroy what the client has yet to read */
        send_down(stream, NULL, 0, NULL, THEN_END);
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
    if (then == WRITE_REST && stream->drain == DRAIN_CLOSE)
        then = WRITE_CLOSE;
    if (then == WRITE_MORE || then == WRITE_REST) {
        stream_set_state(stream, then == WRITE_REST ? STREAM_RESTING : STREAM_ACTIVE);
        if (send_down(stream, parts, part_count, NULL, stream_at_rest(stream) ? THEN_REST : THEN_MORE))
            client_stream_room(stream); /* so that on_room follows if this has used up the room */
        return;
    }
    /* A fatal alert comes behind the data, where a reset could overtake it, and no client takes it for an
     * end. */
    enum tls_alert alert = then == WRITE_CUT ? ALERT_INTERNAL_ERROR : ALERT_CLOSE_NOTIFY;
    stream_set_state(stream, STREAM_SHUT);
    send_down(stream, parts, part_count, &alert, then == WRITE_SHUT ? THEN_FIN : THEN_END);
}

size_t client_stream_room(struct client_stream *stream) {
    if (stream_ended(stream))
        return 0;
    if (stream->state == STREAM_SHUT ||
        stream->state == STREAM_ABANDONED) /* writes go nowhere, so none need wait */
        return WINDOW;
    bool congested = channel_congested(stream->link->channel);
    if (congested && !list_linked(&stream->queued))
        list_append(&stream->link->blocked, &stream->queued);
    /* Less than a record's worth is not worth a read; credit for the rest of the window is on its way. */
    if (!congested && stream->credit >= RECORD_PLAINTEXT_MAX)
        return (size_t)stream->credit;
    stream->wants_room = true;
    return 0;
}

void stream_offer_room(struct client_stream *stream) {
    if (!stream->wants_room || client_stream_room(stream) == 0)
        return;
    stream->wants_room = false;
    if (stream->protocol)
        stream->protocol->on_room(stream->protocol_state);
}

void stream_on_credit(struct client_stream *stream, uint32_t bytes) {
    stream->credit = (int32_t)MIN((int64_t)stream->credit + bytes, (int64_t)WINDOW);
    if (!stream->parking)
        stream_offer_room(stream);
}
