/* Closes a client's connection without failing a request (RFC 9113, 6.8):
 *
 *   PING, and silence until its answer; a GOAWAY that refuses nothing, and a PING; at its answer, the real
 * GOAWAY.
 *
 * The silence is for clients that queue a request on each response. If the GOAWAY came in the same read as
 * that response, their library would fail the request unsent. */
#pragma once

#include "common/base/scheduler.h"
#include "dagent/http2/framer.h"

enum goaway_stage {
    GOAWAY_NONE,
    GOAWAY_WANTED,
    GOAWAY_BEGUN,
    GOAWAY_SILENT,
    GOAWAY_ANNOUNCED,
    GOAWAY_FINAL,
};

struct goaway {
    struct framer *framer;
    struct scheduler *scheduler;
    struct deferred *flush; /* the connection's; it calls goaway_after_flush */
    struct timer timer;     /* for a client that answers no PING */
    enum goaway_stage stage;
};

struct goaway goaway_of(struct framer *framer, struct scheduler *scheduler, struct deferred *flush);
void goaway_start(struct goaway *goaway); /* unless it is under way */

void goaway_after_flush(struct goaway *goaway);
void goaway_on_frame_sent(struct goaway *goaway, const nghttp2_frame *frame);
void goaway_on_ping(struct goaway *goaway, const nghttp2_ping *ping);

static inline bool goaway_is_silent(const struct goaway *goaway) {
    return goaway->stage == GOAWAY_SILENT;
}

static inline void goaway_abandon(struct goaway *goaway) {
    timer_cancel(&goaway->timer);
}
