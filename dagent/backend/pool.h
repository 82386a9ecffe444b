/* The servers of one backend, with the indexes that make a pick cheap. It does not change once it is built.
 */
#pragma once

#include <openssl/types.h>

#include "common/base/idmap.h"
#include "dagent/backend/server.h"

/* In a pool of more servers, no pick looks at all of them. */
enum { POOL_SMALL_MAX = 256 };

struct pool_server {
    struct server *server;
    uint32_t weight;
    enum server_role role;
    bool drained; /* by `cssl drain --server` */
    struct pool_server *next_in_bucket;
};

struct pool {
    const struct config_backend *backend;
    struct idmap_node by_name;
    SSL_CTX *tls;             /* NULL for plain connections */
    struct wait_queue *queue; /* the same one across reloads */
    bool resolving;           /* a name has had no outcome yet, so servers may be about to appear */
    bool has_backup;
    struct pool_server *members; /* in the config's order */
    size_t count;
    const struct pool_server **by_weight; /* the heaviest first */
    size_t distinct_weights;
    struct pool_server **buckets; /* by the top bits of a server's hash; a small pool has one */
    unsigned bucket_bits;
};

/* How willingly a server is given a new client; lower is better. */
enum server_rank { RANK_PRIMARY, RANK_BACKUP, RANK_EJECTED, RANK_EJECTED_BACKUP, RANK_NO_ROUTE, RANK_NEVER };

/* To build one: reserve, add up to `capacity` servers, and finish. False without memory. */
MUST_CHECK bool pool_reserve(struct pool *pool, size_t capacity);
struct pool_server *pool_add(struct pool *pool, struct server *server); /* takes the reference */
void pool_finish(struct pool *pool);
void pool_free_members(struct pool *pool);

static inline struct pool_server *pool_bucket(const struct pool *pool, uint64_t hash) {
    return pool->buckets[pool->bucket_bits > 0 ? hash >> (64 - pool->bucket_bits) : 0];
}

struct pool_server *pool_find(const struct pool *pool, uint64_t hash); /* NULL if there is none */
enum server_rank pool_server_rank(const struct pool_server *member);
/* Whether a server other than this one takes new clients, and did not fail the last one. */
bool pool_has_working_server_besides(const struct pool *pool, const struct server *server);
/* Whether the server is "ADDRESS:PORT", "unix:PATH", or one of the addresses of "NAME:PORT". */
bool pool_server_is(const struct pool_server *member, const struct endpoint *endpoint);
