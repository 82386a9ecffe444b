/* What a GAgent may ask of a stream: to hear of the client's end, to leave, to close, to be forgotten. */
#include "dagent/session/stream.h"

bool stream_give_up_relay(struct client_stream *stream, struct session_id *id, struct relay_state *relay) {
    struct connection_info info;
    client_stream_info(stream, &info);
    *id = info.session.id;
    *relay = (struct relay_state){ .backend_fd = -1, .shut = stream->shut };
    stream->given_up = stream->protocol->hand_over(stream->state, relay);
    return stream->given_up;
}

static void ask_protocol_to_drain(struct client_stream *stream) {
    if (stream->drained || !stream->protocol->on_drain)
        return;
    stream->drained = true;
    stream->protocol->on_drain(stream->state);
}

static void detach(struct client_stream *stream, uint64_t successor) {
    const struct dagent_worker_hooks *hooks = &stream->worker->hooks;
    enum answer_kind answer = stream_at_rest(stream) ? ANSWER_DETACHED : ANSWER_BUSY;
    if (answer == ANSWER_BUSY && successor != 0 && stream->protocol->hand_over && !stream->told_cut &&
        record_layer_at_boundary(&stream->layer) && hooks->pass_relay(hooks->context, successor, stream))
        answer = ANSWER_RELAYED;
    if (answer == ANSWER_BUSY && stream->given_up) {
        stream_cut(stream);
        return;
    }
    stream_answer(stream->link, stream->by_number.key, answer, &stream->layer.cursor);
    if (answer == ANSWER_BUSY)
        ask_protocol_to_drain(stream);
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
        stream->closing = true;
        if (stream->resting)
            client_stream_finish(stream, true);
        else
            ask_protocol_to_drain(stream);
    }
}
