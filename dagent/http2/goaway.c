#include "dagent/http2/goaway.h"

#include "common/base/metrics.h"

enum { SILENCE_MAX_MS = 1000, ANSWER_WAIT_MS = 5000, PING_LEN = 8 };

DEFINE_COUNTER(goaways, "cssl_http2_goaways_total", "",
               "HTTP/2 connections that were told to take new requests elsewhere.")

static const uint8_t first_ping[PING_LEN] = { 'c', 'a', 't', 'c', 'h', ' ', 'u', 'p' };
static const uint8_t second_ping[PING_LEN] = { 'f', 'a', 'r', 'e', 'w', 'e', 'l', 'l' };

/* The client has answered, or has had its time. */
static void goaway_proceed(struct goaway *goaway) {
    nghttp2_session *session = goaway->framer->session;
    timer_cancel(&goaway->timer);
    deferred_schedule(goaway->scheduler, goaway->flush);
    if (goaway->stage == GOAWAY_SILENT) {
        goaway->stage = GOAWAY_ANNOUNCED;
        return;
    }
    goaway->stage = GOAWAY_FINAL;
    metric_add(&goaways, 1);
    int32_t last_stream_id = nghttp2_session_get_last_proc_stream_id(session);
    framer_check(goaway->framer, nghttp2_submit_goaway(session, NGHTTP2_FLAG_NONE, last_stream_id,
                                                       NGHTTP2_NO_ERROR, NULL, 0));
}

static void on_timeout(struct timer *timer) {
    goaway_proceed(CONTAINER_OF(timer, struct goaway, timer));
}

struct goaway goaway_of(struct framer *framer, struct scheduler *scheduler, struct deferred *flush) {
    return (
        struct goaway){ .framer = framer, .scheduler = scheduler, .flush = flush, .timer.fire = on_timeout };
}

void goaway_start(struct goaway *goaway) {
    if (goaway->stage != GOAWAY_NONE)
        return;
    goaway->stage = GOAWAY_WANTED;
    deferred_schedule(goaway->scheduler, goaway->flush);
}

/* nghttp2 sends a PING ahead of all else, and so the GOAWAY stays first in the queue through the silence. */
void goaway_after_flush(struct goaway *goaway) {
    struct framer *framer = goaway->framer;
    if (goaway->stage != GOAWAY_WANTED || framer->failed)
        return;
    goaway->stage = GOAWAY_BEGUN;
    framer_check(framer, nghttp2_submit_ping(framer->session, NGHTTP2_FLAG_NONE, first_ping));
    framer_check(framer, nghttp2_submit_shutdown_notice(framer->session));
    deferred_schedule(goaway->scheduler, goaway->flush);
}

void goaway_on_frame_sent(struct goaway *goaway, const nghttp2_frame *frame) {
    struct framer *framer = goaway->framer;
    if (goaway->stage == GOAWAY_BEGUN && frame->hd.type == NGHTTP2_PING &&
        !(frame->hd.flags & NGHTTP2_FLAG_ACK)) {
        goaway->stage = GOAWAY_SILENT;
        framer_recheck_room(framer);
        timer_set(goaway->scheduler, &goaway->timer, SILENCE_MAX_MS);
    } else if (goaway->stage == GOAWAY_ANNOUNCED && frame->hd.type == NGHTTP2_GOAWAY) {
        framer_check(framer, nghttp2_submit_ping(framer->session, NGHTTP2_FLAG_NONE, second_ping));
        timer_set(goaway->scheduler, &goaway->timer, ANSWER_WAIT_MS);
    }
}

void goaway_on_ping(struct goaway *goaway, const nghttp2_ping *ping) {
    const uint8_t *awaited = goaway->stage == GOAWAY_SILENT ? first_ping : second_ping;
    if (timer_armed(&goaway->timer) && (ping->hd.flags & NGHTTP2_FLAG_ACK) &&
        memcmp(ping->opaque_data, awaited, PING_LEN) == 0)
        goaway_proceed(goaway);
}
