/* max_request_rate: a token bucket for each client and limit, in one table of fixed size that all of a
 * DAgent's workers share. When it is full, the clients that have been silent longest are forgotten, and start
 * again with a full bucket. */
#pragma once

#include "common/base/token_bucket.h"
#include "common/net/address.h"

enum { RATE_LIMIT_BUCKETS = 256 * 1024 };

/* False if the client has no token left. A limit goes by its section's kind and name, so it outlasts a
 * reload. IPv6 clients count by /64. */
MUST_CHECK bool rate_limit_take(const char *kind, const char *name, const struct ip_port *client,
                                struct token_rate rate, uint64_t now_ms);
