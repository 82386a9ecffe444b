/* Chooses the server for a request or a connection. */
#pragma once

#include "dagent/backend/server.h"

struct candidate { /* a server in one worker's eyes */
    struct server *server;
    uint32_t weight;
    int64_t credit; /* for round robin; it starts at 0 */
};

struct balance_query {
    enum server_balance balance;
    const struct ip_port *client;
    const uint64_t *tried; /* the ids of servers to pass over */
    size_t tried_count;
    uint64_t preferred, avoided; /* as in upstream_options */
};

/* Never a server that is down, and an ejected one only for want of any other. NULL if none is left. */
struct candidate *balance_pick(struct candidate *const *candidates, size_t count,
                               const struct balance_query *query);
