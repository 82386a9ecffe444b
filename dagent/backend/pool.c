#include "dagent/backend/pool.h"

#include <stdlib.h>
#include <strings.h>

enum { BUCKET_MEAN_MAX = 32 };

bool pool_reserve(struct pool *pool, size_t capacity) {
    /* Each step moves clients under `balance = source`, so there is one only when the pool has grown
     * fourfold. */
    while (capacity > POOL_SMALL_MAX && capacity >> pool->bucket_bits > BUCKET_MEAN_MAX)
        pool->bucket_bits += 2;
    pool->members = calloc(capacity + 1, sizeof *pool->members);
    pool->by_weight = calloc(capacity + 1, sizeof(struct pool_server *));
    pool->buckets = calloc((size_t)1 << pool->bucket_bits, sizeof(struct pool_server *));
    return pool->members && pool->by_weight && pool->buckets;
}

struct pool_server *pool_add(struct pool *pool, struct server *server) {
    struct pool_server *member = &pool->members[pool->count];
    *member = (struct pool_server){ .server = server, .next_in_bucket = pool_bucket(pool, server->hash) };
    pool->buckets[pool->bucket_bits > 0 ? server->hash >> (64 - pool->bucket_bits) : 0] = member;
    pool->by_weight[pool->count++] = member;
    return member;
}

static int compare_weights(const void *first, const void *second) {
    const struct pool_server *a = *(const struct pool_server *const *)first,
                             *b = *(const struct pool_server *const *)second;
    return a->weight != b->weight ? (a->weight < b->weight) - (a->weight > b->weight) : (a > b) - (a < b);
}

void pool_finish(struct pool *pool) {
    qsort(pool->by_weight, pool->count, sizeof(struct pool_server *), compare_weights);
    for (size_t i = 0; i < pool->count; i++) {
        pool->distinct_weights += i == 0 || pool->by_weight[i]->weight != pool->by_weight[i - 1]->weight;
        pool->has_backup |= pool->members[i].role == SERVER_BACKUP;
    }
}

void pool_free_members(struct pool *pool) {
    for (size_t i = 0; i < pool->count; i++)
        server_unref(pool->members[i].server);
    free(pool->members);
    free(pool->by_weight);
    free(pool->buckets);
}

struct pool_server *pool_find(const struct pool *pool, uint64_t hash) {
    struct pool_server *member = pool_bucket(pool, hash);
    while (member && member->server->hash != hash)
        member = member->next_in_bucket;
    return member;
}

enum server_rank pool_server_rank(const struct pool_server *member) {
    bool backup = member->role == SERVER_BACKUP;
    if (member->role == SERVER_DRAIN || member->drained || member->server->down)
        return RANK_NEVER;
    if (server_lacks_route(member->server))
        return RANK_NO_ROUTE;
    if (server_ejected(member->server))
        return backup ? RANK_EJECTED_BACKUP : RANK_EJECTED;
    return backup ? RANK_BACKUP : RANK_PRIMARY;
}

bool pool_has_working_server_besides(const struct pool *pool, const struct server *server) {
    for (const struct pool_server *other = pool->members; other < pool->members + pool->count; other++) {
        if (other->server != server && other->server->failures_in_a_row == 0 &&
            pool_server_rank(other) <= RANK_BACKUP)
            return true;
    }
    return false;
}

static size_t name_len(const char *name) { /* without a final dot */
    size_t len = strlen(name);
    return len - (len > 0 && name[len - 1] == '.');
}

bool pool_server_is(const struct pool_server *member, const struct endpoint *endpoint) {
    const struct server *server = member->server;
    if (endpoint->address.len > 0)
        return address_equal(&server->address, &endpoint->address);
    size_t len = name_len(server->host);
    return len == name_len(endpoint->host) && strncasecmp(server->host, endpoint->host, len) == 0 &&
           ip_port_of(&server->address).port == endpoint->port;
}
