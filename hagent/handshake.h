/* One handshake as libssl runs it: records in, records out, and in the end a session to push.
 * Any thread may run a step, one at a time. */
#pragma once

#include "common/base/buffer.h"
#include "common/tls/export.h"
#include "common/wire/fields.h"
#include "hagent/certs/hello_info.h"
#include "hagent/certs/sites.h"
#include "hagent/tickets.h"

enum handshake_state {
    HANDSHAKE_WANTS_INPUT,
    HANDSHAKE_COMPLETE,
    HANDSHAKE_CHALLENGE_ANSWERED, /* complete, but the connection is to close after the output */
    HANDSHAKE_REJECTED,           /* the output may hold an alert */
    HANDSHAKE_BROKEN,             /* through no fault of the client's */
};

struct handshake { /* zero it, and fill in the first group; it owns both references */
    struct sites *sites;
    struct ticket_keys *ticket_keys; /* may be NULL, and may be replaced between steps */
    char listener[CONFIG_NAME_SIZE];
    struct buffer input;
    struct hello_info hello;

    atomic_bool cancelled; /* another thread may set it at any time; a step then does nothing */
    uint64_t stepped_at_us;
    struct handshake *next; /* for the work queue */

    enum handshake_state state;
    struct buffer output;
    uint32_t consumed;
    uint16_t version; /* 0 until the hello is answered */
    char reason[200]; /* why it failed */
    struct session_id id;
    struct tls_export export;
    struct buffer session_info; /* see session_info.h */
    SSL *ssl;
};

/* The `tune` hook of sites_load. */
void handshake_tune(SSL_CTX *context, void *unused);

/* Lets libssl go as far as the input allows. Once the handshake has ended, `export` holds the only copy of
 * its secrets. */
void handshake_step(struct handshake *handshake);
/* Frees and wipes all that it holds. */
void handshake_clear(struct handshake *handshake);
