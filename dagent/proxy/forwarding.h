/* The fields that tell a backend who the client is. */
#pragma once

#include "dagent/proxy/message.h"
#include "dagent/session/client_stream.h"

/* The client behind a trusted `peer`: the last address in X-Forwarded-For that is not one of the `proxies`.
 * Anything before that one is the client's own claim. An entry that is no address ends the search at the
 * proxy that wrote it. */
struct ip_port forwarding_client(const struct fields *fields, const struct config_networks *proxies,
                                 const struct ip_port *peer);

/* Removes what the peer claims about the client, unless it is trusted, and adds what the handshake showed.
 * The fields then point into `address_text`. `session` is NULL if the backend is not to learn of a client
 * certificate, and `certificate_asked` says whether the handshake asked for one. False without memory. */
MUST_CHECK bool forwarding_amend(struct fields *fields, struct address_text *address_text,
                                 const struct ip_port *peer, const struct msg_session *session, bool trusted,
                                 bool certificate_asked);
