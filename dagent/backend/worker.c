/* A worker's view of the server set: a server state for each server, kept for as long as the server stays. */
#include <stdlib.h>

#include "dagent/backend/internal.h"

enum { FOLLOW_INTERVAL_MS = 1000 }; /* so that an idle worker too lets go of servers that have left */

void server_state_unref(struct server_state *state) {
    if (--state->references > 0)
        return;
    server_unref(state->candidate.server);
    free(state);
}

static struct server_state *server_state_for(struct backend_worker *backend_worker, struct server *server) {
    struct idmap_node *known = idmap_find(&backend_worker->states, server->id);
    if (known)
        return CONTAINER_OF(known, struct server_state, by_server);
    struct server_state *state = calloc(1, sizeof *state);
    if (!state)
        return NULL;
    state->by_server.key = server->id;
    if (!idmap_insert(&backend_worker->states, &state->by_server)) {
        free(state);
        return NULL;
    }
    state->candidate.server = server_ref(server);
    state->references = 1;
    list_init(&state->idle);
    list_init(&state->open);
    return state;
}

static void server_state_unlist(struct idmap_node *node, void *context UNUSED) {
    CONTAINER_OF(node, struct server_state, by_server)->pool = NULL;
}

static void server_state_tidy(struct idmap_node *node, void *context) {
    struct backend_worker *backend_worker = context;
    struct server_state *state = CONTAINER_OF(node, struct server_state, by_server);
    idle_pool_trim(state, state->pool ? state->pool->backend->max_idle : 0);
    if (state->pool)
        return;
    idmap_remove(&backend_worker->states, node);
    server_state_unref(state);
}

/* Takes the reference. Without memory the old server set stays, and the next call tries again. */
static void backend_worker_switch(struct backend_worker *backend_worker, struct server_set *set) {
    struct candidate **candidates = calloc(set->member_count + 1, sizeof *candidates);
    for (size_t i = 0; candidates && i < set->member_count; i++) {
        struct server_state *state = server_state_for(backend_worker, set->members[i].server);
        if (state) {
            candidates[i] = &state->candidate;
        } else {
            free(candidates);
            candidates = NULL;
        }
    }
    if (candidates) {
        idmap_each(&backend_worker->states, server_state_unlist, NULL);
        for (const struct pool *pool = set->pools; pool < set->pools + set->config->backend_count; pool++) {
            for (size_t i = pool->first; i < pool->first + pool->count; i++) {
                candidates[i]->weight = set->members[i].weight;
                server_state_of(candidates[i])->pool = pool;
            }
        }
        free(backend_worker->candidates);
        backend_worker->candidates = candidates;
        server_set_unref(backend_worker->set);
        backend_worker->set = set;
    } else {
        server_set_unref(set);
    }
    idmap_each(&backend_worker->states, server_state_tidy, backend_worker);
}

void backend_worker_refresh(struct backend_worker *backend_worker) {
    struct backends *backends = backend_worker->backends;
    if (backend_worker->set && backend_worker->set->generation == backends->generation)
        return;
    pthread_mutex_lock(&backends->lock);
    struct server_set *set = server_set_ref(backends->set);
    pthread_mutex_unlock(&backends->lock);
    backend_worker_switch(backend_worker, set);
}

struct server_state *backend_worker_pick(struct backend_worker *backend_worker, const struct pool *pool,
                                         const struct balance_query *query) {
    return server_state_of(balance_pick(backend_worker->candidates + pool->first, pool->count, query));
}

struct server_state *backend_worker_server_at(struct backend_worker *backend_worker,
                                              const struct address *address) {
    for (size_t i = 0; i < backend_worker->set->member_count; i++) {
        if (address_equal(&backend_worker->candidates[i]->server->address, address))
            return server_state_of(backend_worker->candidates[i]);
    }
    return NULL;
}

static void on_follow(struct timer *timer) {
    struct backend_worker *backend_worker = CONTAINER_OF(timer, struct backend_worker, follow);
    timer_repeat(&backend_worker->loop->scheduler, timer, FOLLOW_INTERVAL_MS);
    backend_worker_refresh(backend_worker);
}

struct backend_worker *backend_worker_new(struct backends *backends, struct loop *loop) {
    struct backend_worker *backend_worker = calloc(1, sizeof *backend_worker);
    if (!backend_worker)
        return NULL;
    backend_worker->backends = backends;
    backend_worker->loop = loop;
    backend_worker->follow.fire = on_follow;
    list_init(&backend_worker->shared);
    list_init(&backend_worker->closing);
    on_follow(&backend_worker->follow);
    if (backend_worker->set)
        return backend_worker;
    backend_worker_free(backend_worker);
    return NULL;
}

void backend_worker_free(struct backend_worker *backend_worker) {
    if (!backend_worker)
        return;
    for (struct list *node; (node = list_pop(&backend_worker->shared));) {
        struct upstream *upstream = CONTAINER_OF(node, struct upstream, node);
        upstream->handler->on_end(upstream->owner, UPSTREAM_RESET);
    }
    idmap_each(&backend_worker->states, server_state_unlist, NULL);
    idmap_each(&backend_worker->states, server_state_tidy, backend_worker);
    for (struct list *node; (node = list_pop(&backend_worker->closing));)
        upstream_abort(CONTAINER_OF(node, struct upstream, node));
    timer_cancel(&backend_worker->follow);
    idmap_free(&backend_worker->states);
    free(backend_worker->candidates);
    server_set_unref(backend_worker->set);
    free(backend_worker);
}
