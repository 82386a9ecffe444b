/* The rule behind `balance = cookie`: a client goes back to the server that its cookie names. */
#pragma once

#include "common/config/config.h"
#include "dagent/proxy/message.h"

/* The hash of the server that the request asks for, or 0. */
uint64_t sticky_server(const struct config_backend *backend, const struct fields *request_fields);
/* Ties the client to that server. False without memory. */
MUST_CHECK bool sticky_tie(const struct config_backend *backend, uint64_t server,
                           struct fields *response_fields);
