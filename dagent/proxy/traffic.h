/* Requests, durations and bytes for each listener, route and backend. The counters go by name, so they last
 * through reloads, and no client can add a label. */
#pragma once

#include <jansson.h>

#include "common/base/buffer.h"

enum traffic_kind { TRAFFIC_LISTENER, TRAFFIC_ROUTE, TRAFFIC_BACKEND, TRAFFIC_KINDS };

struct traffic;

struct traffic_sample {
    enum {
        SAMPLE_UNFINISHED,
        SAMPLE_FINISHED,
        SAMPLE_RELAY
    } kind;          /* only a finished request has a duration */
    unsigned status; /* 0 if none was sent */
    uint64_t duration_us, bytes_in, bytes_out;
};

/* Any thread may call these. NULL without memory. */
struct traffic *traffic_acquire(enum traffic_kind kind, const char *name);
void traffic_release(struct traffic *traffic); /* accepts NULL */
void traffic_count(struct traffic *traffic, const struct traffic_sample *sample);
/* The same, if the name is in use. It takes a lock, which suits the end of a relay but not every request. */
void traffic_count_by_name(enum traffic_kind kind, struct bytes name, const struct traffic_sample *sample);

/* These leave out what has had no traffic. */
MUST_CHECK bool traffic_render_metrics(struct buffer *out);
json_t *traffic_describe(void);
