#include "dagent/http2/goaway.h"

#include "common/base/metrics.h"

enum { SILENCE_MAX_MS = 1000, ANSWER_WAIT_MS = 5000 };

#define FIRST_PING BYTES_LITERAL("goaway 1")
#define SECOND_PING BYTES_LITERAL("goaway 2")

DEFINE_COUNTER(goaways, "cssl_http2_goaways_total", "",
               "HTTP/2 connections that were told to take new requests elsewhere.")

/* The GOAWAY goes before the responses that the silence has held back. */
static void announce(struct goaway *goaway) {
    struct http2_connection *http2 = goaway->http2;
    struct buffer held = http2->output;
    http2->output = (struct buffer){ 0 };
    http2_send_goaway(http2, STREAM_ID_MAX, H2_NO_ERROR);
    http2_send_ping(http2, SECOND_PING);
    if (!buffer_append(&http2->output, buffer_bytes(&held)))
        http2_fail(http2, H2_FAULT_NO_MEMORY);
    buffer_free(&held);
    goaway_resume(goaway, GOAWAY_ANNOUNCED);
}

/* The client has answered, or has had its time. */
static void proceed(struct goaway *goaway) {
    timer_cancel(&goaway->timer);
    deferred_schedule(goaway->scheduler, goaway->flush);
    if (goaway->stage == GOAWAY_SILENT) {
        announce(goaway);
        return;
    }
    goaway->stage = GOAWAY_FINAL;
    metric_add(&goaways, 1);
    http2_send_goaway(goaway->http2, http2_last_processed(goaway->http2), H2_NO_ERROR);
}

static void on_timeout(struct timer *timer) {
    proceed(CONTAINER_OF(timer, struct goaway, timer));
}

struct goaway goaway_of(struct http2_connection *http2, struct scheduler *scheduler, struct deferred *flush) {
    return (
        struct goaway){ .http2 = http2, .scheduler = scheduler, .flush = flush, .timer.fire = on_timeout };
}

void goaway_start(struct goaway *goaway) {
    if (goaway->stage != GOAWAY_NONE)
        return;
    goaway->stage = GOAWAY_WANTED;
    deferred_schedule(goaway->scheduler, goaway->flush);
}

void goaway_flush(struct goaway *goaway) {
    struct http2_connection *http2 = goaway->http2;
    if (goaway->stage == GOAWAY_WANTED) {
        http2_send_ping(http2, FIRST_PING);
        goaway->stage = GOAWAY_PINGING;
    }
    http2_flush(http2);
    if (goaway->stage == GOAWAY_PINGING && buffer_len(&http2->output) == 0) {
        goaway->stage = GOAWAY_SILENT;
        timer_set(goaway->scheduler, &goaway->timer, SILENCE_MAX_MS);
    }
}

size_t goaway_limit_room(const struct goaway *goaway, size_t room) {
    if (goaway->stage == GOAWAY_PINGING) /* no further content may follow the PING */
        return MIN(room, buffer_len(&goaway->http2->output));
    return goaway->stage == GOAWAY_SILENT ? 0 : room;
}

void goaway_on_ping_ack(struct goaway *goaway, struct bytes payload) {
    if (!timer_armed(&goaway->timer) ||
        !bytes_equal(payload, goaway->stage == GOAWAY_SILENT ? FIRST_PING : SECOND_PING))
        return;
    if (goaway->http2->input_replayed) /* the last stream is known only once the replay is over */
        timer_set(goaway->scheduler, &goaway->timer, 0);
    else
        proceed(goaway);
}

enum goaway_stage goaway_saved_stage(const struct goaway *goaway) {
    return goaway->stage > GOAWAY_FINAL ? GOAWAY_WANTED : goaway->stage;
}

void goaway_resume(struct goaway *goaway, enum goaway_stage stage) {
    goaway->stage = stage;
    if (stage == GOAWAY_ANNOUNCED)
        timer_set(goaway->scheduler, &goaway->timer, ANSWER_WAIT_MS);
}
