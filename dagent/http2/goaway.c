#include "dagent/http2/goaway.h"

#include "common/base/metrics.h"

enum { SILENCE_MAX_MS = 1000, ANSWER_WAIT_MS = 5000, PING_LEN = 8 };

DEFINE_COUNTER(goaways, "cssl_http2_goaways_total", "",
               "HTTP/2 connections that were told to take new requests elsewhere.")

static const uint8_t first_ping[PING_LEN] = { 'c', 'a', 't', 'c', 'h', ' ', 'u', 'p' };
static const uint8_t second_ping[PING_LEN] = { 'f', 'a', 'r', 'e', 'w', 'e', 'l', 'l' };

/* The client has answered, or has had its time. */
static void farewell_proceed(struct farewell *farewell) {
    nghttp2_session *session = farewell->framer->session;
    timer_cancel(&farewell->timer);
    chore_schedule(farewell->agenda, farewell->flush);
    if (farewell->stage == FAREWELL_SILENT) {
        farewell->stage = FAREWELL_ANNOUNCED;
        return;
    }
    farewell->stage = FAREWELL_FINAL;
    metric_add(&goaways, 1);
    int32_t last_stream_id = nghttp2_session_get_last_proc_stream_id(session);
    framer_check(farewell->framer, nghttp2_submit_goaway(session, NGHTTP2_FLAG_NONE, last_stream_id,
                                                         NGHTTP2_NO_ERROR, NULL, 0));
}

static void on_timeout(struct timer *timer) {
    farewell_proceed(CONTAINER_OF(timer, struct farewell, timer));
}

struct farewell farewell_of(struct framer *framer, struct agenda *agenda, struct chore *flush) {
    return (struct farewell){ .framer = framer, .agenda = agenda, .flush = flush, .timer.fire = on_timeout };
}

void farewell_start(struct farewell *farewell) {
    if (farewell->stage != FAREWELL_NONE)
        return;
    farewell->stage = FAREWELL_WANTED;
    chore_schedule(farewell->agenda, farewell->flush);
}

/* nghttp2 sends a PING ahead of all else, and so the GOAWAY stays first in the queue through the silence. */
void farewell_after_flush(struct farewell *farewell) {
    struct framer *framer = farewell->framer;
    if (farewell->stage != FAREWELL_WANTED || framer->failed)
        return;
    farewell->stage = FAREWELL_BEGUN;
    framer_check(framer, nghttp2_submit_ping(framer->session, NGHTTP2_FLAG_NONE, first_ping));
    framer_check(framer, nghttp2_submit_shutdown_notice(framer->session));
    chore_schedule(farewell->agenda, farewell->flush);
}

void farewell_on_frame_sent(struct farewell *farewell, const nghttp2_frame *frame) {
    struct framer *framer = farewell->framer;
    if (farewell->stage == FAREWELL_BEGUN && frame->hd.type == NGHTTP2_PING &&
        !(frame->hd.flags & NGHTTP2_FLAG_ACK)) {
        farewell->stage = FAREWELL_SILENT;
        framer_recheck_room(framer);
        timer_set(farewell->agenda, &farewell->timer, SILENCE_MAX_MS);
    } else if (farewell->stage == FAREWELL_ANNOUNCED && frame->hd.type == NGHTTP2_GOAWAY) {
        framer_check(framer, nghttp2_submit_ping(framer->session, NGHTTP2_FLAG_NONE, second_ping));
        timer_set(farewell->agenda, &farewell->timer, ANSWER_WAIT_MS);
    }
}

void farewell_on_ping(struct farewell *farewell, const nghttp2_ping *ping) {
    const uint8_t *awaited = farewell->stage == FAREWELL_SILENT ? first_ping : second_ping;
    if (timer_armed(&farewell->timer) && (ping->hd.flags & NGHTTP2_FLAG_ACK) &&
        memcmp(ping->opaque_data, awaited, PING_LEN) == 0)
        farewell_proceed(farewell);
}
