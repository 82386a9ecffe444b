/* The control thread's side: publishes a server set after each change, and keeps a health check on each
 * server. */
#include <stdlib.h>

#include "dagent/backend/health_check.h"
#include "dagent/backend/internal.h"

enum { RETRY_MS = 1000 };

/* False without memory. */
static bool attend_members(struct backends *backends) {
    const struct server_set *set = backends->set;
    bool complete = true;
    for (const struct pool *pool = set->pools; pool < set->pools + set->config->backend_count; pool++) {
        for (size_t i = pool->first; i < pool->first + pool->count; i++) {
            set->members[i].server->generation = set->generation;
            complete = health_check_follow(backends->loop, pool, set->members[i].server) && complete;
        }
    }
    return complete;
}

/* Takes the reference. */
static void dismiss_members(struct server_set *old, uint64_t generation) {
    for (size_t i = 0; old && i < old->member_count; i++) {
        struct server *server = old->members[i].server;
        if (server->generation != generation) {
            server->listed = false;
            health_check_stop(server);
        }
    }
    server_set_unref(old);
}

bool backends_reload(struct backends *backends, const struct config *config, struct error *error) {
    struct server_set *old = backends->set, *set = server_set_new(config, backends->resolver, old, error);
    if (!set)
        return false;
    pthread_mutex_lock(&backends->lock);
    backends->set = set;
    pthread_mutex_unlock(&backends->lock);
    backends->generation = set->generation;
    bool complete = attend_members(backends);
    dismiss_members(old, set->generation);
    for (size_t i = 0; i < config->backend_count; i++)
        complete = resolver_follow(backends->resolver, &config->backends[i].servers) && complete;
    resolver_commit(backends->resolver, &config->cluster);
    if (!complete)
        timer_set(&backends->loop->scheduler, &backends->retry, RETRY_MS);
    return true;
}

static void rebuild(struct backends *backends) {
    struct error error;
    if (backends_reload(backends, backends->set->config, &error))
        return;
    log_error("cannot update the backends' servers: %s; the old ones stay in use", error.text);
    timer_set(&backends->loop->scheduler, &backends->retry, RETRY_MS);
}

static void on_rebuild(struct deferred *deferred) {
    rebuild(CONTAINER_OF(deferred, struct backends, rebuild));
}

static void on_retry(struct timer *timer) {
    rebuild(CONTAINER_OF(timer, struct backends, retry));
}

struct backends *backends_new(struct loop *loop, const struct config *config, struct error *error) {
    struct backends *backends = calloc(1, sizeof *backends);
    if (!backends) {
        error_set(error, "out of memory");
        return NULL;
    }
    backends->loop = loop;
    backends->rebuild.run = on_rebuild;
    backends->retry.fire = on_retry;
    pthread_mutex_init(&backends->lock, NULL);
    backends->resolver = resolver_new(loop, &backends->rebuild);
    if (!backends->resolver)
        error_set(error, "out of memory");
    else if (backends_reload(backends, config, error))
        return backends;
    backends_free(backends);
    return NULL;
}

void backends_free(struct backends *backends) {
    if (!backends)
        return;
    dismiss_members(backends->set, 0);
    resolver_free(backends->resolver);
    deferred_cancel(&backends->rebuild);
    timer_cancel(&backends->retry);
    pthread_mutex_destroy(&backends->lock);
    free(backends);
}

uint32_t backends_delivering(const struct backends *backends) {
    return backends->delivering;
}
