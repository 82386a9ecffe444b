/* Plain HTTP at a listener's `redirect_from` address: reads one request head, and writes one of two answers,
 * a redirect to https or an ACME challenge (RFC 8555, 8.3). It knows no socket, file or clock. */
#pragma once

#include <time.h>

#include "common/base/buffer.h"

enum { PLAIN_HEAD_MAX = 32 * 1024, PLAIN_TARGET_MAX = 8 * 1024 };

struct plain_request {
    unsigned refusal;    /* the status with which to refuse it, or 0 */
    bool is_head;        /* the answer must have no body */
    struct bytes host;   /* without a port; only the characters of a name or an IP address */
    struct bytes target; /* path and query; it may be empty */
    struct bytes token;  /* of a challenge, in base64url; empty for any other request */
};

/* `input` is all that has arrived, of which an earlier call has seen `seen` bytes. False while more is
 * needed. The views point into `input`. */
bool plain_request_parse(struct bytes input, size_t seen, struct plain_request *request);

struct plain_answer {
    unsigned status;                /* 200, 308, 403, 404, or the request's refusal */
    struct bytes key_authorization; /* for 200 */
    uint16_t https_port;            /* for 308 */
    time_t date;
};

/* False without memory. */
MUST_CHECK bool plain_answer_write(struct buffer *out, const struct plain_request *request,
                                   const struct plain_answer *answer);
