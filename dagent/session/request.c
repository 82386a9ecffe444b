/* What a GAgent may ask of a stream: to hear of the client's end, to leave, to close, to be forgotten. */
#include "dagent/session/stream.h"

bool stream_give_up_relay(struct client_stream *stream, struct session_id *id, struct relay_state *relay) {
    struct connection_info info;
    client_stream_info(stream, &info);
    *id = info.session.id;
    *relay = (struct relay_state){ .backend_fd = -1, .shut = stream->state == STREAM_SHUT };
    if (!stream->protocol->hand_over(stream->protocol_state, relay))
        return false;
    /* The backend's socket has left, so the stream cannot go on here, even if the successor does not get it.
     */
    stream_set_state(stream, STREAM_ABANDONED);
    return true;
}

static void begin_drain(struct client_stream *stream, enum stream_drain drain) {
    bool first = stream->drain == DRAIN_NONE;
    stream->drain = (uint8_t)MAX(stream->drain, drain);
    if (first && stream->protocol->on_drain)
        stream->protocol->on_drain(stream->protocol_state);
}

static void detach(struct client_stream *stream, uint64_t successor) {
    const struct dagent_worker_hooks *hooks = &stream->worker->hooks;
    enum answer_kind answer = stream_at_rest(stream) ? ANSWER_DETACHED : ANSWER_BUSY;
    if (answer == ANSWER_BUSY && successor != 0 && stream->protocol->hand_over &&
        stream->input != RECEIVED_CUT && record_layer_at_boundary(&stream->layer) &&
        hooks->pass_relay(hooks->context, successor, stream))
        answer = ANSWER_RELAYED;
    if (answer == ANSWER_BUSY && stream->state == STREAM_ABANDONED && stream->input != RECEIVED_CUT) {
        stream_cut(stream);
        return;
    }
    stream_answer(stream->link, stream->by_number.key, answer, &stream->layer.cursor);
    if (answer == ANSWER_BUSY)
        begin_drain(stream, DRAIN_MOVE);
    else
        stream_end(stream);
}

void stream_on_request(struct client_stream *stream, const struct msg_request *request) {
    if (request->kind == REQUEST_ABORT) {
        stream_end(stream);
    } else if (stream->parking && request->kind == REQUEST_DETACH) {
        stream_answer(stream->link, stream->by_number.key, ANSWER_BUSY, NULL);
    } else if (stream->parking) {
        stream->parking->requests |= request->kind <= REQUEST_ABORT ? 1U << request->kind : 0;
    } else if (request->kind == REQUEST_INPUT_END || request->kind == REQUEST_INPUT_CUT) {
        stream_end_input(stream, request->kind == REQUEST_INPUT_END ? INPUT_FIN : INPUT_CUT);
    } else if (request->kind == REQUEST_DETACH) {
        detach(stream, request->successor);
    } else if (request->kind == REQUEST_CLOSE) {
        if (stream->state == STREAM_RESTING)
            client_stream_finish(stream, true);
        else
            begin_drain(stream, DRAIN_CLOSE);
    }
}
