#include "dagent/backend/pick.h"

#include <stdlib.h>

#include "dagent/backend/idle_pool.h"

struct worker_server *pick_entry(struct backend_worker *worker, const struct pool *pool,
                                 const struct pool_server *member) {
    struct idmap_node *known = idmap_find(&worker->servers, member->server->id);
    if (known)
        return CONTAINER_OF(known, struct worker_server, by_id);
    struct worker_server *server = malloc(sizeof *server);
    if (!server)
        return NULL;
    *server = (struct worker_server){
        .by_id.key = member->server->id, .references = 1, .pool = pool, .member = member
    };
    if (!idmap_insert(&worker->servers, &server->by_id)) {
        free(server);
        return NULL;
    }
    server->server = server_ref(member->server);
    list_init(&server->idle);
    list_init(&server->offered);
    return server;
}

struct pick pick_server(struct backend_worker *worker, const struct pool *pool,
                        const struct balance_query *query) {
    struct pick pick = { .choice = balancer_pick(&worker->balancers[pool - worker->set->pools], query) };
    const struct pool_server *member = pick.choice.member;
    if (member && !(pick.server = pick_entry(worker, pool, member)))
        member->server->active--;
    return pick;
}

/* The old set, to which the entry still points, is not freed yet. */
static void update_entry(struct idmap_node *node, void *context) {
    struct backend_worker *worker = context;
    struct worker_server *server = CONTAINER_OF(node, struct worker_server, by_id);
    const struct pool *pool = worker->set ? server_set_pool(worker->set, server->pool->backend) : NULL;
    const struct pool_server *member = pool ? pool_find(pool, server->server->hash) : NULL;
    bool stays = member && member->server == server->server;
    server->pool = stays ? pool : NULL;
    server->member = stays ? member : NULL;
    bool keeps_idle = stays && !member->drained, limited = stays && pool->backend->max_connections > 0;
    idle_pool_trim(server, keeps_idle && !limited ? pool->backend->max_idle : 0);
    if (!keeps_idle || !limited)
        idle_pool_expire_common(server->server, 0);
    if (!stays) {
        idmap_remove(&worker->servers, node);
        worker_server_unref(server);
    }
}

static void free_balancers(struct balancer *balancers, const struct server_set *set) {
    for (size_t i = 0; balancers && i < set->pool_count; i++)
        balancer_free(&balancers[i]);
    free(balancers);
}

/* Takes the reference and the balancers. */
static void switch_set(struct backend_worker *worker, struct server_set *set, struct balancer *balancers) {
    struct server_set *old = worker->set;
    free_balancers(worker->balancers, old);
    worker->set = set;
    worker->balancers = balancers;
    idmap_each(&worker->servers, update_entry, worker);
    server_set_unref(old);
}

void pick_follow_set(struct backend_worker *worker) {
    struct backends *backends = worker->backends;
    if (worker->set && worker->set->generation == backends->generation)
        return;
    pthread_mutex_lock(&backends->lock);
    struct server_set *set = server_set_ref(backends->set);
    pthread_mutex_unlock(&backends->lock);
    struct balancer *balancers = calloc(set->pool_count + 1, sizeof *balancers);
    bool complete = balancers != NULL;
    for (size_t i = 0; complete && i < set->pool_count; i++)
        complete = balancer_init(&balancers[i], &set->pools[i]);
    if (complete) {
        switch_set(worker, set, balancers);
        return;
    }
    free_balancers(balancers, set); /* the old set stays, and the next call tries again */
    server_set_unref(set);
}

void pick_leave_set(struct backend_worker *worker) {
    switch_set(worker, NULL, NULL);
    idmap_free(&worker->servers);
}
