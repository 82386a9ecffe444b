/* The fields that tell a backend who the client is. */
#pragma once

#include "dagent/proxy/message.h"
#include "dagent/session/client_stream.h"

struct forwarding { /* holds the text that an amended request points to */
    struct address_text address;
    struct buffer text;
};

/* Removes what the client claims about itself, unless it is trusted, and adds what the handshake showed.
 * `certificate_asked`: the handshake asked for a client certificate. False without memory.
 * Call forwarding_free either way. */
MUST_CHECK bool forwarding_amend(struct forwarding *forwarding, struct fields *fields,
                                 const struct connection_info *info, bool trusted, bool certificate_asked);

static inline void forwarding_free(struct forwarding *forwarding) {
    buffer_free(&forwarding->text);
}
