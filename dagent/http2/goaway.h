/* Closes a client's connection without failing a request (RFC 9113, 6.8), in three steps:
 *
 *   1. a PING, and silence until its answer;
 *   2. a GOAWAY that refuses nothing, and a PING;
 *   3. at its answer, the GOAWAY that names the last stream.
 *
 * The silence is for clients that queue a request on each response. If the GOAWAY came in the same read as
 * that response, their library would fail the request unsent. */
#pragma once

#include "common/base/scheduler.h"
#include "dagent/http2/connection.h"

enum goaway_stage { /* saved state holds the numbers up to GOAWAY_FINAL */
                    GOAWAY_NONE,
                    GOAWAY_WANTED,
                    GOAWAY_ANNOUNCED,
                    GOAWAY_FINAL,
                    GOAWAY_PINGING, /* the first PING is in the output queue */
                    GOAWAY_SILENT,
};

struct goaway {
    struct http2_connection *http2;
    struct scheduler *scheduler;
    struct deferred *flush; /* the connection's; it calls goaway_flush */
    struct timer timer;     /* for a client that answers no PING */
    enum goaway_stage stage;
};

struct goaway goaway_of(struct http2_connection *http2, struct scheduler *scheduler, struct deferred *flush);
void goaway_start(struct goaway *goaway); /* unless it is under way */
/* In place of http2_flush. */
void goaway_flush(struct goaway *goaway);
/* How much of the transport's room the connection may use. */
size_t goaway_limit_room(const struct goaway *goaway, size_t room);
void goaway_on_ping_ack(struct goaway *goaway, struct bytes payload);

/* The stage at which another DAgent goes on, and its way to do so. */
enum goaway_stage goaway_saved_stage(const struct goaway *goaway);
void goaway_resume(struct goaway *goaway, enum goaway_stage stage);

static inline void goaway_abandon(struct goaway *goaway) {
    timer_cancel(&goaway->timer);
}
