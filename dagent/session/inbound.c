/* From the client to a protocol: records are opened in batches, under the credit that we give. */
#include "dagent/session/revocations.h"
#include "dagent/session/stream.h"

DEFINE_COUNTER(bad_records, "cssl_record_errors_total", "",
               "Connections that a DAgent ended for a record that was not valid.")

void stream_grant_credit(struct client_stream *stream) {
    struct msg_credit credit = { stream->by_number.key, (uint32_t)stream->window.owed };
    msg_credit_send(stream->link->channel, &credit, NO_PAYLOAD);
    stream->window.owed = 0;
}

void stream_update_window(struct client_stream *stream) {
    struct dagent_worker *worker = stream->worker;
    const struct protocol *protocol = stream->protocol;
    size_t backlog = protocol && protocol->backlog ? protocol->backlog(stream->protocol_state) : stream->held;
    window_update(&stream->window, &worker->windows, stream->link->channel, stream->by_number.key, backlog,
                  worker->worker_context.scheduler->now_ms);
}

static void top_up_credit(struct client_stream *stream) {
    if (stream_ended(stream) || stream->paused || stream->held == 0)
        return;
    bool due = window_count(&stream->window, stream->held);
    stream->held = 0;
    if (due)
        stream_update_window(stream);
}

void client_stream_pause(struct client_stream *stream, bool paused) {
    bool resumes = stream->paused && !paused;
    stream->paused = paused;
    if (resumes)
        top_up_credit(stream);
}

void stream_end_input(struct client_stream *stream, enum input_end end) {
    static const uint8_t told[] = {
        [INPUT_CLOSED] = RECEIVED_CLOSE, [INPUT_FIN] = RECEIVED_FIN, [INPUT_CUT] = RECEIVED_CUT
    };
    if (stream_ended(stream) || stream->input == RECEIVED_CUT ||
        (stream->input > RECEIVING_LAST && end != INPUT_CUT))
        return;
    client_stream_touch(stream);
    stream->input = told[end];
    if (end == INPUT_CUT && stream_may_seal(stream))
        stream_set_state(stream, STREAM_ABANDONED);
    stream->protocol->on_input_end(stream->protocol_state, end);
}

void stream_fail(struct client_stream *stream, enum tls_alert alert) {
    stream_send_alert(stream, alert);
    stream_end_input(stream, INPUT_CUT);
}

void stream_check_revocation(struct client_stream *stream) {
    const struct worker_context *context = &stream->worker->worker_context;
    struct msg_session session;
    if (!context->revocations || !stream->protocol || stream_ended(stream) || stream->input == RECEIVED_CUT ||
        !msg_session_decode(session_fields(stream->session), &session) ||
        !revocations_cover(context->revocations, context->config, &session))
        return;
    log_info(LOG_CONN "cutting %s: its certificate, or a CA above it, has been revoked",
             stream->by_number.key, ip_port_format(&stream->client).text);
    stream_fail(stream, ALERT_CERTIFICATE_REVOKED);
}

static void on_fault(struct client_stream *stream, enum open_result result, const struct tls_fault *fault) {
    if (result == OPENED_INVALID) {
        metric_add(&bad_records, 1);
        log_info(LOG_CONN "cutting %s: %s", stream->by_number.key, ip_port_format(&stream->client).text,
                 fault->reason);
        stream_send_alert(stream, (enum tls_alert)fault->alert);
    } else {
        log_debug(LOG_CONN "the client sent alert %u", stream->by_number.key, fault->alert);
    }
    stream_end_input(stream, INPUT_CUT);
}

bool client_stream_awaits_replay(const struct client_stream *stream) {
    return stream->layer.cursor.read.count < stream->replayed_until;
}

/* Opens no further than it delivers, so that whenever the protocol is at rest the cursor is true. */
static void deliver_batch(struct client_stream *stream, struct bytes *records) {
    client_stream_touch(stream);
    bool replayed = client_stream_awaits_replay(stream);
    struct writer out = writer_of(stream->worker->plaintext, sizeof stream->worker->plaintext);
    enum open_result result = OPENED;
    struct tls_fault fault = { ALERT_DECODE_ERROR, "its GAgent sent part of a record" };
    while (result == OPENED && records->len > 0 && out.len < PLAINTEXT_BATCH &&
           replayed == client_stream_awaits_replay(stream)) {
        struct record record;
        result = record_take(records, &record) == RECORD_WHOLE
                     ? record_layer_open(&stream->layer, &record, &out, &fault)
                     : OPENED_INVALID;
    }
    stream_advance_fence(stream);
    bool renegotiates = stream->layer.renegotiation_asked;
    stream->layer.renegotiation_asked = false;
    if (renegotiates && result == OPENED && stream->kind == KIND_HTTP2) { /* RFC 9113, 9.2.1 */
        result = OPENED_INVALID;
        fault = (struct tls_fault){ ALERT_UNEXPECTED_MESSAGE, "it tried to renegotiate under HTTP/2" };
    }
    if (result != OPENED)
        stream->input = RECEIVING_LAST;
    if (out.len > 0) {
        if (stream->state == STREAM_RESTING)
            stream_set_state(stream, STREAM_ACTIVE);
        stream->protocol->on_data(stream->protocol_state, bytes_of(out.at, out.len), replayed);
    }
    if (result == OPENED_CLOSE)
        stream_end_input(stream, INPUT_CLOSED);
    else if (result != OPENED)
        on_fault(stream, result, &fault);
    else if (renegotiates)
        stream_decline_renegotiation(stream);
}

void stream_on_records(struct client_stream *stream, struct bytes records) {
    while (records.len > 0 && !stream_ended(stream) && stream->input == RECEIVING)
        deliver_batch(stream, &records);
    stream_report_rest(stream, false); /* after a KeyUpdate, say */
    top_up_credit(stream);
}
