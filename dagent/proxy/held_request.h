/* A copy of a request, kept to be sent later or again. Its body is a queue that each attempt reads from the
 * start. */
#pragma once

#include "dagent/proxy/message.h"

struct held_request { /* all zeroes holds nothing */
    struct request request;
    struct fields fields, trailers;
    struct buffer body;
    size_t taken;    /* so much of `body` has gone to the current attempt */
    size_t charged;  /* to the process's total */
    bool whole;      /* the head and all of the body so far are here */
    bool ended;      /* the body's end has been added */
    bool end_is_due; /* and the current attempt has not had it */
};

/* These are false without memory. */
MUST_CHECK bool held_keep_head(struct held_request *held, const struct request *request);
MUST_CHECK bool held_add(struct held_request *held, const struct body *body);

/* Whether the process may hold `len` more bytes of bodies. A refusal is counted. */
bool held_total_allows(size_t len);

/* The next piece for the current attempt, of at most `max` bytes. It lasts until the next call. */
void held_take(struct held_request *held, struct body *piece, size_t max);
/* The current attempt has had all that is held. */
void held_skip(struct held_request *held);
/* For a new attempt. The request must be whole. */
void held_rewind(struct held_request *held);
/* There will be no new attempt: frees all that the current one has had. */
void held_release(struct held_request *held);
void held_free(struct held_request *held);

static inline bool held_is_due(const struct held_request *held) {
    return held->taken < buffer_len(&held->body) || held->end_is_due;
}
