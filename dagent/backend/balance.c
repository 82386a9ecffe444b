#include "dagent/backend/balance.h"

#include "common/base/hash.h"

enum { FRACTION_BITS = 16 };

struct selection {
    struct candidate *const *candidates;
    size_t count;
    const struct balance_query *query;
    bool with_ejected, with_avoided;
};

static bool eligible(const struct selection *selection, const struct candidate *candidate) {
    const struct server *server = candidate->server;
    for (size_t i = 0; i < selection->query->tried_count; i++) {
        if (selection->query->tried[i] == server->id)
            return false;
    }
    if (server->hash == selection->query->avoided && !selection->with_avoided)
        return false;
    return candidate->weight > 0 && !server->down && (selection->with_ejected || !server_ejected(server));
}

static uint64_t load_of(const struct candidate *candidate) {
    return ((uint64_t)candidate->server->active << FRACTION_BITS) / candidate->weight;
}

/* Smooth weighted round robin: each gains its weight, and the richest pays for all. */
static struct candidate *pick_in_turn(const struct selection *selection, uint64_t load_max) {
    struct candidate *best = NULL;
    int64_t total = 0;
    for (size_t i = 0; i < selection->count; i++) {
        struct candidate *candidate = selection->candidates[i];
        if (!eligible(selection, candidate) || (load_max != UINT64_MAX && load_of(candidate) > load_max))
            continue;
        candidate->credit += candidate->weight;
        total += candidate->weight;
        if (!best || candidate->credit > best->credit)
            best = candidate;
    }
    if (best)
        best->credit -= total;
    return best;
}

static struct candidate *pick_least_loaded(const struct selection *selection) {
    struct candidate *best = NULL;
    uint64_t min = UINT64_MAX;
    for (size_t i = 0; i < selection->count; i++) {
        uint64_t load =
            eligible(selection, selection->candidates[i]) ? load_of(selection->candidates[i]) : UINT64_MAX;
        if (load < min) {
            min = load;
            best = selection->candidates[i];
        }
    }
    struct candidate *tied = pick_in_turn(selection, min); /* none, if another worker has just added load */
    return tied ? tied : best;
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

/* Weighted rendezvous hashing: when a server leaves, only its own clients move. */
static struct candidate *pick_by_source(const struct selection *selection) {
    uint64_t client = hash_bytes(ip_bytes(selection->query->client), 0), nearest = UINT64_MAX;
    struct candidate *best = NULL;
    for (size_t i = 0; i < selection->count; i++) {
        struct candidate *candidate = selection->candidates[i];
        if (!eligible(selection, candidate))
            continue;
        uint32_t draw = (uint32_t)hash_mix(client ^ candidate->server->hash);
        uint64_t distance = (negative_log2(draw) << 32) / candidate->weight;
        if (distance < nearest) {
            nearest = distance;
            best = candidate;
        }
    }
    return best;
}

static struct candidate *pick(const struct selection *selection) {
    switch (selection->query->balance) {
    case SERVERS_LEAST_CONNECTIONS:
        return pick_least_loaded(selection);
    case SERVERS_SOURCE:
        return pick_by_source(selection);
    case SERVERS_ROUND_ROBIN:
        break;
    }
    return pick_in_turn(selection, UINT64_MAX);
}

struct candidate *balance_pick(struct candidate *const *candidates, size_t count,
                               const struct balance_query *query) {
    struct selection selection = { .candidates = candidates, .count = count, .query = query };
    for (size_t i = 0; query->preferred && i < count; i++) {
        if (candidates[i]->server->hash == query->preferred && eligible(&selection, candidates[i]))
            return candidates[i];
    }
    struct candidate *best = pick(&selection);
    selection.with_avoided = true;
    best = best ? best : pick(&selection);
    selection.with_ejected = true;
    return best ? best : pick(&selection);
}
