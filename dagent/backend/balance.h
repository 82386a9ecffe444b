/* Chooses the server for a request or a connection, in a time that does not grow with the pool. */
#pragma once

#include "dagent/backend/pool.h"

struct weight_class;

struct balancer { /* one worker's, for one pool */
    const struct pool *pool;
    /* The servers of the best rank, by weight. The list is made again when a server's health has changed. */
    const struct pool_server **best;
    size_t best_count, cursor;
    struct weight_class *classes;
    enum server_rank rank;
    bool listed;
    uint64_t health_version, listed_ms, expires_ms;
};

struct balance_query {
    const struct ip_port *client;
    const uint64_t *tried; /* the ids of servers to pass over */
    size_t tried_count;
    uint64_t preferred, avoided; /* as in upstream_options */
    bool only_backups;
};

struct balance_choice {
    const struct pool_server *member; /* already counted in its server's `active`; NULL if none will do */
    /* Without a member: whether the servers that would do are all at max_connections, and which they are. */
    bool full;
    enum server_rank rank;
    uint64_t only; /* the hash of the one server to wait for, or 0 */
};

MUST_CHECK bool balancer_init(struct balancer *balancer, const struct pool *pool); /* false without memory */
void balancer_free(struct balancer *balancer);                                     /* accepts all zeroes */

/* A server of the best rank that is left. */
struct balance_choice balancer_pick(struct balancer *balancer, const struct balance_query *query);
