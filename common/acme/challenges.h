/* The ACME challenges that this process is to answer: HTTP-01 in a GAgent, TLS-ALPN-01 in an HAgent.
 * They are kept in memory only, and outlast the link to the ACME client, which may restart during a check. */
#pragma once

#include "common/wire/channel.h"

enum challenge_kind {
    CHALLENGE_HTTP,
    CHALLENGE_TLS_ALPN,
    CHALLENGE_DNS,
    CHALLENGE_KIND_COUNT
}; /* on the wire */

enum { CHALLENGE_TOKEN_MAX = 200 };

struct key_authorization { /* RFC 8555, 8.1; only base64url and a dot */
    char text[CHALLENGE_TOKEN_MAX + 56];
};

const char *challenge_kind_name(enum challenge_kind kind); /* "http-01" */
bool challenge_kind_parse(const char *text, enum challenge_kind *kind);

/* Takes a `challenge` message, and confirms it. False if it is malformed. */
bool challenges_receive(struct channel *channel, const struct frame *frame);
/* From any thread. `subject` is the token for HTTP-01, and the server name for TLS-ALPN-01. */
bool challenges_find(enum challenge_kind kind, struct bytes subject, struct key_authorization *found);
