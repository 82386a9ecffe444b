/* The fields that tell a backend who the client is. */
#pragma once

#include "dagent/proxy/message.h"
#include "dagent/session/client_stream.h"

/* Removes what the client claims about itself, unless it is trusted, and adds what the handshake showed. The
 * fields then point into `address_text`. `certificate_asked`: the handshake asked for a client certificate.
 * False without memory. */
MUST_CHECK bool forwarding_amend(struct fields *fields, struct address_text *address_text,
                                 const struct connection_info *info, bool trusted, bool certificate_asked);
