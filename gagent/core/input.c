/* Input from the client: framing records, and sending each one's way by its content type. */
#include "common/net/proxy_header.h"
#include "gagent/core/internal.h"

#define UNSENT_MAX (64 * KIB)

/* TLS 1.3 labels its encrypted handshake records as application data, so the type alone cannot decide. */
enum stage { STAGE_HELLO, STAGE_HANDSHAKE, STAGE_HANDSHAKE_13, STAGE_DATA, STAGE_COUNT };

/* clang-format off */
static const enum destination destinations[CONTENT_TYPE_LIMIT][STAGE_COUNT] = {
    /*                               first record  handshake  TLS 1.3's  afterwards */
    [CONTENT_CHANGE_CIPHER_SPEC] = { REFUSE,       TO_HAGENT, TO_HAGENT, REFUSE },
    [CONTENT_ALERT]              = { REFUSE,       TO_HAGENT, TO_HAGENT, TO_DAGENT },
    [CONTENT_HANDSHAKE]          = { TO_HAGENT,    TO_HAGENT, TO_HAGENT, TO_DAGENT },
    [CONTENT_APPLICATION_DATA]   = { REFUSE,       HOLD,      TO_HAGENT, TO_DAGENT },
};
/* clang-format on */

DEFINE_COUNTER(bad_input, "cssl_client_errors_total", "kind=\"bad_record\"",
               "Connections that the GAgent ended for what the client sent.")
DEFINE_COUNTER(plain_http, "cssl_client_errors_total", "kind=\"plain_http\"",
               "Connections that the GAgent ended for what the client sent.")
DEFINE_COUNTER(bad_proxy_header, "cssl_client_errors_total", "kind=\"proxy_header\"",
               "Connections that the GAgent ended for what the client sent.")

static enum stage stage_of(const struct flow *flow) {
    if (flow->state == FLOW_HELLO)
        return STAGE_HELLO;
    if (flow_at_hagent(flow))
        return flow->tls13 ? STAGE_HANDSHAKE_13 : STAGE_HANDSHAKE;
    return STAGE_DATA;
}

struct run dispatch_run(const struct flow *flow, struct bytes records, enum destination destination,
                        size_t budget) {
    struct run run = { .records = bytes_first(records, 0) };
    enum stage stage = stage_of(flow);
    struct record record;
    while (run.records.len < budget && record_take(&records, &record) == RECORD_WHOLE) {
        run.refused = destinations[record.type][stage] == REFUSE;
        if (destinations[record.type][stage] != destination)
            break;
        run.records.len += record.whole.len;
        run.count++;
    }
    return run;
}

bool flow_wants_input(const struct flow *flow) {
    /* What an unlinked flow leaves in its socket would outlive a crash, too. */
    if (flow->input != CLIENT_SENDING || flow->state == FLOW_UNLINKED || flow->state == FLOW_REATTACHING)
        return false;
    if (flow_at_dagent(flow)) /* rather than read into `kept`, which would cost a copy */
        return stream_may_send(flow) && flow_unsent(flow).len == 0;
    return flow_unsent(flow).len < UNSENT_MAX;
}

void flow_reject_input(struct flow *flow, const char *why) {
    metric_add(&bad_input, 1);
    log_info(LOG_CONN "%s %s: it sent %s; listener=%s", flow_number(flow),
             flow_has_session(flow) ? "cutting" : "handshake failed for", ip_port_format(&flow->client).text,
             why, flow->listener->name);
    flow->input = CLIENT_GONE;
    flow->reset_due = true;
    buffer_free(&flow->partial);
}

void flow_reject_record(struct flow *flow, enum tls_alert alert, const char *why) {
    flow_reject_input(flow, why);
    flow->alert = (uint8_t)alert;
    if (flow->state <= FLOW_HELLO_SENT) { /* there are no keys yet */
        const uint8_t record[] = { CONTENT_ALERT, 3, 3, 0, 2, 2 /* fatal */, flow->alert };
        flow_close(flow, bytes_of(record, sizeof record));
    }
}

struct input_room flow_input_room(struct flow *flow) {
    struct input_room room = { .start = flow->dispatcher->scratch, .len = UNSENT_MAX };
    if (!flow_wants_input(flow))
        return (struct input_room){ 0 };
    slot_mark_busy(flow->slot);
    struct bytes partial = buffer_bytes(&flow->partial);
    if (flow_at_dagent(flow)) {
        room.len = MIN(MAX((size_t)flow->credit, (size_t)RECORD_MAX), CLIENT_READ_MAX);
        struct channel *channel = flow_channel(flow, 1);
        if (channel->bulk.channel) /* the main link, which has a bulk link for the rest */
            room.len = MIN(room.len, BULK_THRESHOLD);
        uint8_t *payload =
            msg_records_up_reserve(channel, &(struct msg_records_up){ 0 }, partial.len + room.len);
        room.channel = payload ? channel : NULL;
        room.start = payload ? payload : room.start;
    }
    bytes_copy(room.start, partial);
    room.at = room.start + partial.len;
    return room;
}

static bool starts_like_http(struct bytes input) {
    struct reader in = reader_of(input);
    uint8_t first = take_u8(&in);
    return first >= 'A' && first <= 'Z';
}

static void answer_plain_http(struct flow *flow) {
    metric_add(&plain_http, 1);
    log_info(LOG_CONN "handshake failed for %s: it sent plain text to a TLS port; listener=%s",
             flow_number(flow), ip_port_format(&flow->client).text, flow->listener->name);
    flow_close(flow, BYTES_LITERAL("HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nContent-Length: "
                                   "61\r\nConnection: close\r\n\r\n"
                                   "400 Bad Request: this port speaks TLS. Use https:// instead.\n"));
}

/* Takes the header off the input; false while the records must wait. */
static bool take_proxy_header(struct flow *flow, struct bytes *input) {
    struct proxy_header header;
    enum proxy_header_result result = proxy_header_parse(*input, &header);
    if (result == PROXY_HEADER_BAD || (result == PROXY_HEADER_NEED_MORE && input->len >= PROXY_HEADER_MAX)) {
        metric_add(&bad_proxy_header, 1);
        log_warning(LOG_CONN "%s is in accept_proxy, but sent no valid PROXY header; make it send one, or "
                             "take it off the list",
                    flow_number(flow), ip_port_format(&flow->client).text);
        flow_cut(flow, "no PROXY header");
    }
    if (result != PROXY_HEADER_OK)
        return false;
    if (header.client.version != 0) {
        flow->client = header.client;
        flow->local = header.server;
    }
    *input = bytes_after(*input, header.len);
    flow_set_state(flow, FLOW_HELLO);
    if (!client_admit(flow, false))
        flow_cut(flow, "too many connections from its address");
    return flow->state == FLOW_HELLO;
}

/* Takes the whole records off the input, and says what stopped it. */
static enum record_framing take_records(struct flow *flow, struct bytes *input, struct channel *channel) {
    if (channel) {
        struct run run = dispatch_run(flow, *input, TO_DAGENT, SIZE_MAX);
        *input = bytes_after(*input, run.records.len);
        if (run.count > 0)
            stream_sent_directly(flow, channel, run);
        /* Cutting the flow has queued a frame on the channel, which may have moved the rest of the input. */
        if (flow->state == FLOW_GONE)
            return RECORD_PARTIAL;
    }
    struct bytes whole = *input;
    struct record record;
    enum record_framing framing;
    while ((framing = record_take(input, &record)) == RECORD_WHOLE)
        ;
    whole.len -= input->len;
    if (flow->state != FLOW_GONE && !buffer_append(&flow->kept, whole))
        flow_cut(flow, "out of memory");
    return framing;
}

void flow_on_input(struct flow *flow, const struct input_room *room, size_t len) {
    if (flow->state == FLOW_CLOSING) { /* read only so that closing causes no reset */
        flow_advance(flow);
        return;
    }
    struct bytes input = bytes_of(room->start, (size_t)(room->at - room->start) + len);
    if (flow_at_dagent(flow))
        flow->active_ms = flow_now_ms(flow);
    enum record_framing framing = RECORD_PARTIAL;
    if (flow->state != FLOW_PROXY_HEADER || take_proxy_header(flow, &input))
        framing = take_records(flow, &input, room->channel);
    if (flow->state == FLOW_GONE)
        return;
    buffer_free(&flow->partial);
    if (framing == RECORD_NOT_TLS && flow->state == FLOW_HELLO && buffer_len(&flow->kept) == 0 &&
        starts_like_http(input))
        answer_plain_http(flow);
    else if (framing == RECORD_TOO_LONG) /* RFC 8446, 5.1 and 5.2 */
        flow_reject_record(flow, ALERT_RECORD_OVERFLOW, "a record that is too long");
    else if (framing == RECORD_NOT_TLS && (flow->state > FLOW_HELLO || buffer_len(&flow->kept) > 0))
        flow_reject_record(flow, ALERT_UNEXPECTED_MESSAGE, "a record of an unknown type or version");
    else if (framing == RECORD_NOT_TLS)
        flow_reject_input(flow, "something that is not TLS");
    else if (!buffer_append(&flow->partial, input))
        flow_cut(flow, "out of memory");
    flow_advance(flow);
}

void flow_on_input_end(struct flow *flow, bool by_fin) {
    bool ended = by_fin && buffer_len(&flow->partial) == 0 && flow->output_state != OUTPUT_FAILED;
    flow->input = ended ? CLIENT_ENDED : CLIENT_GONE;
    buffer_free(&flow->partial);
    if (!by_fin) {
        flow->output_state = OUTPUT_FAILED;
        output_drop(flow);
    }
    flow_advance(flow);
}
