/* What a GAgent may ask of a stream: to hear of the client's end, to leave, to close, to be forgotten. */
#include "dagent/session/stream.h"

bool stream_give_up_relay(struct client_stream *stream, struct session_id *id, struct relay_state *relay) {
    *id = session_id_of(stream->session);
    relay->shut = stream->state == STREAM_SHUT;
    client_stream_touch(stream);
    if (!stream->protocol->hand_over(stream->protocol_state, relay))
        return false;
    /* The backend's socket has left, so the stream cannot go on here, even if the successor does not get it.
     */
    stream_set_state(stream, STREAM_ABANDONED);
    return true;
}

static void begin_drain(struct client_stream *stream, enum stream_drain drain) {
    const struct protocol *protocol = stream->protocol;
    bool may_move = protocol->on_move_wanted && client_stream_keeps_checkpoints(stream);
    if (!may_move && protocol->on_drain)
        drain = DRAIN_CLOSE;
    if (drain <= stream->drain)
        return;
    stream->drain = (uint8_t)drain;
    if (drain == DRAIN_CLOSE && protocol->on_drain)
        protocol->on_drain(stream->protocol_state);
    else if (drain == DRAIN_MOVE && may_move)
        protocol->on_move_wanted(stream->protocol_state);
}

static void answer_detach(struct client_stream *stream, enum answer_kind kind) {
    uint8_t signature[CHECKPOINT_OVERHEAD];
    struct msg_answer answer = { .stream = stream->by_number.key,
                                 .kind = (uint8_t)kind,
                                 .cursor = stream->layer.cursor };
    if (kind == ANSWER_RELAYED) {
        stream->kind = KIND_RELAY;
        stream_forget_base(stream);
        if (stream_seal_checkpoint(stream, PART_STATE, NO_PAYLOAD, signature))
            answer.state = bytes_of(signature, sizeof signature);
    }
    msg_answer_send(stream_channel(stream, 0), &answer, NO_PAYLOAD);
    if (kind != ANSWER_BUSY)
        stream_end(stream);
}

static enum answer_kind try_to_leave(struct client_stream *stream, const struct msg_request *request) {
    const struct dagent_worker_hooks *hooks = &stream->worker->hooks;
    const struct protocol *protocol = stream->protocol;
    bool checkpoints = client_stream_keeps_checkpoints(stream);
    /* HTTP/2 suspends even at rest, because the GAgent may have had no room for its last checkpoint. */
    if (stream_at_rest(stream) && stream->kind == KIND_HTTP1)
        return ANSWER_DETACHED;
    if (stream->input == RECEIVED_CUT || !record_layer_at_boundary(&stream->layer))
        return ANSWER_BUSY;
    if (protocol->hand_over && request->successor != 0 &&
        hooks->pass_relay(hooks->context, request->successor, stream))
        return ANSWER_RELAYED;
    bool may_suspend =
        checkpoints && protocol->suspend && stream_may_seal(stream) && request->reason <= MOVE_DRAIN;
    return may_suspend && protocol->suspend(stream->protocol_state, request->reason) ? ANSWER_SUSPENDED
                                                                                     : ANSWER_BUSY;
}

static void detach(struct client_stream *stream, const struct msg_request *request) {
    enum answer_kind answer = try_to_leave(stream, request);
    if (stream_ended(stream))
        return;
    if (answer == ANSWER_BUSY && stream->state == STREAM_ABANDONED && stream->input != RECEIVED_CUT) {
        stream_cut(stream); /* its relay was given up, and the successor did not take it */
        return;
    }
    answer_detach(stream, answer);
    if (answer == ANSWER_BUSY && request->reason != MOVE_BALANCE)
        begin_drain(stream, DRAIN_MOVE);
}

void stream_on_request(struct client_stream *stream, const struct msg_request *request) {
    if (request->kind == REQUEST_ABORT) {
        stream_end(stream);
    } else if (stream->parking && request->kind == REQUEST_DETACH) {
        answer_detach(stream, ANSWER_BUSY);
    } else if (stream->parking) {
        stream->parking->requests |= request->kind <= REQUEST_ABORT ? 1U << request->kind : 0;
    } else if (request->kind == REQUEST_INPUT_CUT && request->alert != 0) {
        /* A GAgent must not be able to have a clean end or a mere warning sealed. */
        stream_fail(stream, request->alert == ALERT_RECORD_OVERFLOW ? ALERT_RECORD_OVERFLOW
                                                                    : ALERT_UNEXPECTED_MESSAGE);
    } else if (request->kind == REQUEST_INPUT_END || request->kind == REQUEST_INPUT_CUT) {
        stream_end_input(stream, request->kind == REQUEST_INPUT_END ? INPUT_FIN : INPUT_CUT);
    } else if (request->kind == REQUEST_DETACH) {
        detach(stream, request);
    } else if (request->kind == REQUEST_CLOSE) {
        if (stream->state == STREAM_RESTING && stream->kind == KIND_HTTP1)
            client_stream_finish(stream, true);
        else
            begin_drain(stream, DRAIN_CLOSE);
    }
}
