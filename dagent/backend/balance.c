#include "dagent/backend/balance.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/hash.h"

enum {
    FRACTION_BITS = 16,
    TURNS_TRIED = 8,      /* before round robin searches instead */
    LOADS_COMPARED = 64,  /* by least_connections */
    BUCKETS_COMPARED = 4, /* by source, in a large pool */
    LARGE_RELIST_MS = 50, /* how often, at most, a large pool's list of the best is made again */
    SCORE_NEVER = 2 * RANK_NEVER,
};

struct weight_class { /* the servers of one weight in `best`, which simply take turns */
    uint32_t weight;
    size_t first, count, turn;
    int64_t credit;
};

struct selection {
    struct balancer *balancer;
    const struct balance_query *query;
    uint64_t client_hash;
    const struct pool_server *best;   /* of those that are below max_connections */
    unsigned best_score, least_score; /* the second includes those that are not */
    uint64_t best_cost;
};

bool balancer_init(struct balancer *balancer, const struct pool *pool) {
    *balancer = (struct balancer){ .pool = pool,
                                   .best = calloc(pool->count + 1, sizeof(struct pool_server *)),
                                   .classes = calloc(pool->distinct_weights + 1, sizeof *balancer->classes) };
    return balancer->best && balancer->classes;
}

void balancer_free(struct balancer *balancer) {
    free(balancer->best);
    free(balancer->classes);
}

static void expire_by(struct balancer *balancer, uint64_t time_ms) {
    if (time_ms > balancer->listed_ms && (balancer->expires_ms == 0 || time_ms < balancer->expires_ms))
        balancer->expires_ms = time_ms;
}

static void list_best(struct balancer *balancer) {
    const struct pool *pool = balancer->pool;
    balancer->listed = true;
    balancer->health_version = servers_health_version();
    balancer->listed_ms = clock_monotonic_ms();
    balancer->expires_ms = balancer->best_count = 0;
    balancer->rank = RANK_NEVER;
    for (const struct pool_server *member = pool->members; member < pool->members + pool->count; member++) {
        enum server_rank rank = pool_server_rank(member);
        balancer->rank = MIN(balancer->rank, rank);
        expire_by(balancer, member->server->ejected_until_ms);
        expire_by(balancer, member->server->no_route_until_ms);
    }
    struct weight_class *class = NULL;
    for (size_t i = 0; i < pool->count; i++) {
        const struct pool_server *member = pool->by_weight[i];
        if (!class || class->weight != member->weight) {
            class = class ? class + 1 : balancer->classes;
            *class =
                (struct weight_class){ member->weight, balancer->best_count, 0, class->turn, class->credit };
        }
        if (balancer->rank != RANK_NEVER && pool_server_rank(member) == balancer->rank) {
            balancer->best[balancer->best_count++] = member;
            class->count++;
        }
    }
}

/* A long list may stay out of date for a moment. Every pick checks its server, so that costs only evenness.
 */
static bool needs_listing(const struct balancer *balancer) {
    if (!balancer->listed)
        return true;
    if (balancer->health_version == servers_health_version() &&
        (balancer->expires_ms == 0 || clock_monotonic_ms() < balancer->expires_ms))
        return false;
    return balancer->best_count <= POOL_SMALL_MAX ||
           clock_monotonic_ms() >= balancer->listed_ms + LARGE_RELIST_MS;
}

/* Smooth weighted round robin, as in nginx, but among the classes: each gains its weight as credit, and the
 * one with the most is chosen and loses the sum of all weights. */
static const struct pool_server *next_in_turn(struct balancer *balancer) {
    struct weight_class *chosen = NULL;
    int64_t total = 0;
    for (size_t i = 0; i < balancer->pool->distinct_weights; i++) {
        struct weight_class *class = &balancer->classes[i];
        class->credit += (int64_t)(class->weight * class->count);
        total += (int64_t)(class->weight * class->count);
        if (class->count > 0 && (!chosen || class->credit > chosen->credit))
            chosen = class;
    }
    if (!chosen)
        return NULL;
    chosen->credit -= total;
    return balancer->best[chosen->first + chosen->turn++ % chosen->count];
}

/* -log2(draw / 2^32) in fixed point, by repeated squaring: integers give every machine the same result. */
static uint64_t negative_log2(uint32_t draw) {
    unsigned zeroes = (unsigned)__builtin_clz(draw | 1);
    uint64_t mantissa = (uint64_t)(draw | 1) << zeroes, fraction = 0;
    for (unsigned i = 0; i < FRACTION_BITS; i++) {
        mantissa = mantissa * mantissa >> 31;
        uint64_t carry = mantissa >> 32;
        fraction = fraction << 1 | carry;
        mantissa >>= carry;
    }
    return ((uint64_t)(zeroes + 1) << FRACTION_BITS) - fraction;
}

/* Among servers of one score, the cheapest is chosen, and of those the first that was considered. */
static uint64_t cost_of(const struct selection *selection, const struct pool_server *member) {
    enum server_balance balance = selection->balancer->pool->backend->balance;
    if (balance == SERVERS_LEAST_CONNECTIONS)
        return ((uint64_t)member->server->active << FRACTION_BITS) / member->weight;
    if (balance != SERVERS_SOURCE)
        return 0;
    /* Weighted rendezvous hashing: when a server leaves, only its own clients move. */
    uint32_t draw = (uint32_t)hash_mix(selection->client_hash ^ member->server->hash);
    return (negative_log2(draw) << 32) / member->weight;
}

static bool was_tried(const struct balance_query *query, const struct server *server) {
    for (size_t i = 0; i < query->tried_count; i++) {
        if (query->tried[i] == server->id)
            return true;
    }
    return false;
}

/* The rank, doubled so that an avoided server comes after the others of its rank. */
static unsigned score_of(const struct balance_query *query, const struct pool_server *member) {
    if (was_tried(query, member->server) || (query->only_backups && member->role != SERVER_BACKUP))
        return SCORE_NEVER;
    return 2 * pool_server_rank(member) + (member->server->hash == query->avoided);
}

static void consider(struct selection *selection, const struct pool_server *member) {
    unsigned score = member ? score_of(selection->query, member) : SCORE_NEVER;
    uint32_t max = selection->balancer->pool->backend->max_connections;
    if (score >= SCORE_NEVER || score > selection->least_score)
        return;
    selection->least_score = score;
    if (max > 0 && member->server->active >= max)
        return;
    uint64_t cost = cost_of(selection, member);
    if (score < selection->best_score || cost < selection->best_cost) {
        selection->best = member;
        selection->best_score = score;
        selection->best_cost = cost;
    }
}

static bool has_best_possible(const struct selection *selection) {
    return selection->best && selection->best_score <= 2 * selection->balancer->rank;
}

static void consider_a_few(struct selection *selection) {
    struct balancer *balancer = selection->balancer;
    const struct pool *pool = balancer->pool;
    if (pool->backend->balance == SERVERS_SOURCE) {
        for (uint64_t i = 0; i < (pool->bucket_bits > 0 ? BUCKETS_COMPARED : 1); i++) {
            const struct pool_server *member = pool_bucket(pool, hash_mix(selection->client_hash + i));
            for (; member; member = member->next_in_bucket)
                consider(selection, member);
        }
        return;
    }
    for (size_t i = 0; i < TURNS_TRIED && !has_best_possible(selection); i++)
        consider(selection, next_in_turn(balancer));
    if (pool->backend->balance != SERVERS_LEAST_CONNECTIONS)
        return;
    size_t count = MIN(balancer->best_count, LOADS_COMPARED);
    for (size_t i = 0; i < count; i++)
        consider(selection, balancer->best[(balancer->cursor + i) % balancer->best_count]);
    balancer->cursor += count + 1;
}

/* For a retry, or when servers are full or have just changed. */
static void search(struct selection *selection) {
    struct balancer *balancer = selection->balancer;
    const struct pool *pool = balancer->pool;
    size_t start = balancer->cursor++;
    for (size_t i = 0;
         i < balancer->best_count && (!has_best_possible(selection) || selection->best_cost > 0); i++)
        consider(selection, balancer->best[(start + i) % balancer->best_count]);
    if (selection->least_score <= 2 * balancer->rank)
        return;
    for (size_t i = 0; i < pool->count; i++)
        consider(selection, &pool->members[(start + i) % pool->count]);
}

/* A server marked `drain` keeps the clients that ask for it. A backup gives them up once a primary is back.
 */
static const struct pool_server *find_preferred(const struct balancer *balancer,
                                                const struct balance_query *query) {
    const struct pool_server *member = query->preferred ? pool_find(balancer->pool, query->preferred) : NULL;
    if (!member || query->preferred == query->avoided || was_tried(query, member->server))
        return NULL;
    struct pool_server as_listed = *member;
    if (member->role == SERVER_DRAIN)
        as_listed.role = SERVER_PRIMARY;
    enum server_rank rank = pool_server_rank(&as_listed);
    return rank != RANK_NEVER && rank <= balancer->rank ? member : NULL;
}

struct balance_choice balancer_pick(struct balancer *balancer, const struct balance_query *query) {
    const struct config_backend *backend = balancer->pool->backend;
    if (needs_listing(balancer))
        list_best(balancer);
    const struct pool_server *preferred = find_preferred(balancer, query);
    if (preferred && server_acquire(preferred->server, backend->max_connections))
        return (struct balance_choice){ .member = preferred };
    if (preferred)
        return (struct balance_choice){ .full = true, .only = query->preferred };
    while (balancer->best_count > 0) { /* again only if another worker took a server's last place meanwhile */
        struct selection selection = { balancer, query, .best_score = SCORE_NEVER,
                                       .least_score = SCORE_NEVER };
        if (backend->balance == SERVERS_SOURCE)
            selection.client_hash = hash_bytes(ip_bytes(query->client), 0);
        consider_a_few(&selection);
        if (!has_best_possible(&selection))
            search(&selection);
        if (!selection.best || selection.best_score > selection.least_score)
            return (struct balance_choice){ .full = selection.least_score < SCORE_NEVER,
                                            .rank = (enum server_rank)(selection.least_score / 2) };
        if (server_acquire(selection.best->server, backend->max_connections))
            return (struct balance_choice){ .member = selection.best };
    }
    return (struct balance_choice){ 0 };
}
