/* The control thread's side: publishes a new server set after each change. */
#include <stdlib.h>

#include "dagent/backend/context.h"

enum { RETRY_MS = 1000, SERVERS_PER_MS = 50 };

static void mark_drained(const struct backends *backends, struct server_set *set) {
    struct bytes rest = buffer_bytes(&backends->drained);
    for (; rest.len > 0; rest = bytes_after(rest, strlen((const char *)rest.at) + 1)) {
        struct endpoint endpoint;
        const struct pool *pool = server_set_parse_server(set, (const char *)rest.at, &endpoint);
        for (size_t i = 0; pool && i < pool->count; i++)
            pool->members[i].drained |= pool_server_is(&pool->members[i], &endpoint);
    }
}

static void unlist_departed(const struct server_set *old, const struct server_set *set) {
    for (const struct pool *pool = set->pools; pool < set->pools + set->pool_count; pool++) {
        for (size_t i = 0; i < pool->count; i++)
            pool->members[i].server->generation = set->generation;
    }
    for (size_t i = 0; old && i < old->pool_count; i++) {
        for (size_t j = 0; j < old->pools[i].count; j++) {
            struct server *server = old->pools[i].members[j].server;
            server->listed = server->generation == set->generation;
        }
    }
}

bool backends_check(const struct backends *backends, const struct config *config, struct error *error) {
    struct server_set *set = server_set_new(config, backends->resolver, backends->set, error);
    server_set_unref(set);
    return set != NULL;
}

bool backends_reload(struct backends *backends, const struct config *config, struct error *error) {
    struct server_set *old = backends->set, *set = server_set_new(config, backends->resolver, old, error);
    if (!set)
        return false;
    mark_drained(backends, set);
    backends->unsent.max = config->cluster.max_buffered;
    pthread_mutex_lock(&backends->lock);
    backends->set = set;
    pthread_mutex_unlock(&backends->lock);
    backends->generation = set->generation;
    unlist_departed(old, set);
    server_set_unref(old);
    bool complete = !backends->observer || backends->observer(backends->observer_context, set);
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

static void on_names_changed(struct deferred *deferred) {
    struct backends *backends = CONTAINER_OF(deferred, struct backends, rebuild);
    size_t count = 0;
    for (size_t i = 0; i < backends->set->pool_count; i++)
        count += backends->set->pools[i].backend->servers.count;
    if (count <= POOL_SMALL_MAX)
        rebuild(backends);
    else if (!timer_armed(&backends->retry)) /* one rebuild serves the many names that resolve together */
        timer_set(&backends->loop->scheduler, &backends->retry, count / SERVERS_PER_MS);
}

static void on_retry(struct timer *timer) {
    rebuild(CONTAINER_OF(timer, struct backends, retry));
}

void backends_observe(struct backends *backends, backends_observer *observer, void *context) {
    backends->observer = observer;
    backends->observer_context = context;
    if (!observer(context, backends->set))
        timer_set(&backends->loop->scheduler, &backends->retry, RETRY_MS);
}

void backends_set_drained(struct backends *backends, struct buffer *servers) {
    bool same = bytes_equal(buffer_bytes(servers), buffer_bytes(&backends->drained));
    buffer_free(&backends->drained);
    backends->drained = *servers;
    *servers = (struct buffer){ 0 };
    if (!same)
        rebuild(backends);
}

struct backends *backends_new(struct loop *loop, const struct config *config, struct error *error) {
    struct backends *backends = calloc(1, sizeof *backends);
    if (!backends) {
        error_set(error, "out of memory");
        return NULL;
    }
    backends->loop = loop;
    backends->rebuild.run = on_names_changed;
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
    server_set_unref(backends->set);
    resolver_free(backends->resolver);
    deferred_cancel(&backends->rebuild);
    timer_cancel(&backends->retry);
    buffer_free(&backends->drained);
    pthread_mutex_destroy(&backends->lock);
    free(backends);
}

struct buffer_total *backends_buffer_total(struct backends *backends) {
    return &backends->unsent;
}

uint32_t backends_delivering(const struct backends *backends) {
    return backends->closing_count;
}
