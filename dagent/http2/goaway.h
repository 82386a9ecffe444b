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

enum farewell_stage {
    FAREWELL_NONE,
    FAREWELL_WANTED,
    FAREWELL_BEGUN,
    FAREWELL_SILENT,
    FAREWELL_ANNOUNCED,
    FAREWELL_FINAL,
};

struct farewell {
    struct framer *framer;
    struct agenda *agenda;
    struct chore *flush; /* the connection's; it calls farewell_after_flush */
    struct timer timer;  /* for a client that answers no PING */
    enum farewell_stage stage;
};

struct farewell farewell_of(struct framer *framer, struct agenda *agenda, struct chore *flush);
void farewell_start(struct farewell *farewell); /* unless it is under way */

void farewell_after_flush(struct farewell *farewell);
void farewell_on_frame_sent(struct farewell *farewell, const nghttp2_frame *frame);
void farewell_on_ping(struct farewell *farewell, const nghttp2_ping *ping);

static inline bool farewell_is_silent(const struct farewell *farewell) {
    return farewell->stage == FAREWELL_SILENT;
}

static inline void farewell_abandon(struct farewell *farewell) {
    timer_cancel(&farewell->timer);
}
