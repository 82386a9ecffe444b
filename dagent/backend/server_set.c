#include "dagent/backend/server_set.h"

#include <openssl/ssl.h>
#include <stdlib.h>

#include "common/base/hash.h"
#include "dagent/backend/tls_client.h"
#include "dagent/backend/wait_queue.h"

static bool same_text(struct config_text a, struct config_text b) {
    return bytes_equal(bytes_of_text(a.text), bytes_of_text(b.text));
}

static bool same_tls_files(const struct config_backend *a, const struct config_backend *b) {
    return same_text(a->tls_ca, b->tls_ca) && same_text(a->tls_certificate, b->tls_certificate) &&
           same_text(a->tls_key, b->tls_key);
}

static bool connect_alike(const struct config_backend *a, const struct config_backend *b) {
    return a->protocol == b->protocol && a->tls == b->tls && same_tls_files(a, b) &&
           same_text(a->tls_name, b->tls_name) && a->require_close_notify == b->require_close_notify;
}

/* `old` is the pool whose servers may be taken over, or NULL. False without memory. */
static bool add_address(struct pool *pool, const struct pool *old, const struct config_endpoint *written,
                        const struct address *address) {
    uint64_t hash = server_hash_of(address);
    struct pool_server *member = pool_find(pool, hash); /* a server that is named twice weighs twice */
    if (!member) {
        const struct pool_server *kept = old ? pool_find(old, hash) : NULL;
        const char *host = written->endpoint.host;
        struct server *server = kept && strcmp(kept->server->host, host) == 0 ? server_ref(kept->server)
                                                                              : server_new(address, host);
        if (!server)
            return false;
        member = pool_add(pool, server);
    }
    member->weight += written->weight;
    member->role = MAX(member->role, written->role);
    return true;
}

static bool fill_pool(struct pool *pool, const struct pool *old, const struct resolver *resolver) {
    const struct config_endpoints *servers = &pool->backend->servers;
    size_t capacity = 0;
    for (size_t i = 0; i < servers->count; i++)
        capacity += resolver_find(resolver, &servers->items[i].endpoint).count;
    if (!pool_reserve(pool, capacity))
        return false;
    if (old && !connect_alike(old->backend, pool->backend))
        old = NULL;
    for (size_t i = 0; i < servers->count; i++) {
        struct resolution found = resolver_find(resolver, &servers->items[i].endpoint);
        pool->resolving |= !found.resolved;
        for (size_t j = 0; j < found.count; j++) {
            if (!add_address(pool, old, &servers->items[i], &found.addresses[j]))
                return false;
        }
    }
    pool_finish(pool);
    return true;
}

/* Loading a trust store is slow, so pools with the same files share a context. */
static bool set_up_tls(const struct server_set *set, struct pool *pool, const struct pool *old,
                       struct error *error) {
    if (!pool->backend->tls)
        return true;
    SSL_CTX *shared = old && old->backend == pool->backend ? old->tls : NULL;
    for (const struct pool *other = pool; !shared && other-- > set->pools;) {
        if (other->tls && same_tls_files(other->backend, pool->backend))
            shared = other->tls;
    }
    pool->tls = shared && SSL_CTX_up_ref(shared) ? shared : tls_client_context(pool->backend, error);
    return pool->tls != NULL;
}

static void server_set_free(struct server_set *set) {
    for (struct pool *pool = set->pools; pool < set->pools + set->pool_count; pool++) {
        pool_free_members(pool);
        wait_queue_unref(pool->queue);
        SSL_CTX_free(pool->tls);
    }
    idmap_free(&set->by_name);
    config_unref(set->config);
    free(set);
}

struct server_set *server_set_new(const struct config *config, const struct resolver *resolver,
                                  const struct server_set *previous, struct error *error) {
    error_set(error, "out of memory");
    struct server_set *set = calloc(1, sizeof *set + config->backend_count * sizeof set->pools[0]);
    if (!set)
        return NULL;
    set->references = 1;
    set->generation = previous ? previous->generation + 1 : 1;
    set->config = config_ref(config);
    set->pool_count = config->backend_count;
    for (size_t i = 0; i < set->pool_count; i++) {
        struct pool *pool = &set->pools[i];
        pool->backend = &config->backends[i];
        pool->by_name.key = hash_bytes(bytes_of_text(pool->backend->name), 0);
        const struct pool *old = previous ? server_set_pool(previous, pool->backend) : NULL;
        pool->queue = old ? wait_queue_ref(old->queue) : wait_queue_new();
        if (!pool->queue || !idmap_insert(&set->by_name, &pool->by_name) || !fill_pool(pool, old, resolver) ||
            !set_up_tls(set, pool, old, error)) {
            server_set_free(set);
            return NULL;
        }
    }
    return set;
}

struct server_set *server_set_ref(struct server_set *set) {
    set->references++;
    return set;
}

void server_set_unref(struct server_set *set) {
    if (set && --set->references == 0)
        server_set_free(set);
}

const struct pool *server_set_pool_named(const struct server_set *set, const char *name) {
    struct idmap_node *node = idmap_find(&set->by_name, hash_bytes(bytes_of_text(name), 0));
    return node ? CONTAINER_OF(node, struct pool, by_name) : NULL;
}

const struct pool *server_set_pool(const struct server_set *set, const struct config_backend *backend) {
    size_t index = ((uintptr_t)backend - (uintptr_t)set->config->backends) / sizeof *backend;
    return index < set->pool_count ? &set->pools[index] : server_set_pool_named(set, backend->name);
}

const struct pool *server_set_parse_server(const struct server_set *set, const char *text,
                                           struct endpoint *endpoint) {
    const char *slash = strchr(text, '/');
    char name[CONFIG_NAME_SIZE] = "";
    if (!slash || !bytes_to_text(bytes_of(text, (size_t)(slash - text)), name, sizeof name) ||
        !endpoint_parse(slash + 1, 0, NULL, endpoint, &(struct error){ 0 }))
        return NULL;
    return server_set_pool_named(set, name);
}
