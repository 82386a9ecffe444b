/* Continues a half-sent response at another DAgent, by asking the origin for the rest (RFC 9110, 14). A
 * strong ETag promises the same bytes; whatever else comes is refused, so two versions are never mixed. */
#pragma once

#include "dagent/proxy/message.h"

enum { VALIDATOR_SIZE = 24 };

enum download_state {
    DOWNLOAD_NONE,
    DOWNLOAD_POSSIBLE, /* by its request; the response has yet to come */
    DOWNLOAD_RUNNING,
    DOWNLOAD_CONTINUING, /* another DAgent began it */
};

struct download {
    enum download_state state;
    uint8_t validator[VALIDATOR_SIZE]; /* ETag and Content-Encoding, or their hash if they are longer */
    uint64_t total, first, length;     /* of the whole resource; where the client's body lies in it */
    uint64_t server;                   /* as by upstream_server_hash */
    uint64_t sent;                     /* of the client's body */
    uint64_t to_discard;               /* of the origin's body, before the part that is still to be sent */
    bool partial;                      /* the client was sent a 206 */
    bool serves_ranges;
};

/* Leaves the state RUNNING or NONE. */
void download_note_response(struct download *download, const struct response *head);
void download_save(const struct download *download, struct writer *out);
/* Leaves the state CONTINUING, or is false. */
MUST_CHECK bool download_load(struct download *download, struct bytes saved, uint64_t sent);
/* Makes the client's request one for the rest. False without memory. */
MUST_CHECK bool download_ask_for_rest(const struct download *download, struct fields *fields);
/* Whether the answer to that request carries the rest. */
MUST_CHECK bool download_accept_rest(struct download *download, const struct response *head);
/* The part of the origin's body that the client lacks, which is the last once the client has all. */
void download_trim(struct download *download, const struct body *body, struct body *part);
