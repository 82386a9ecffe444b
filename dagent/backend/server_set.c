#include "dagent/backend/server_set.h"

#include <openssl/ssl.h>
#include <stdlib.h>

#include "dagent/backend/tls_client.h"

static bool same_text(struct config_text a, struct config_text b) {
    return bytes_equal(bytes_of_text(a.text), bytes_of_text(b.text));
}

static bool connect_alike(const struct config_backend *a, const struct config_backend *b) {
    return a->protocol == b->protocol && a->tls == b->tls && same_text(a->tls_ca, b->tls_ca) &&
           same_text(a->tls_name, b->tls_name);
}

static struct pool_server *member_at(const struct server_set *set, const struct pool *pool,
                                     const struct address *address) {
    for (size_t i = pool->first; i < pool->first + pool->count; i++) {
        if (address_equal(&set->members[i].server->address, address))
            return &set->members[i];
    }
    return NULL;
}

static struct server *server_for(const struct config_backend *backend, const struct address *address,
                                 const char *host, const struct server_set *previous) {
    const struct pool *old_pool = previous ? server_set_pool(previous, backend) : NULL;
    const struct pool_server *old = old_pool ? member_at(previous, old_pool, address) : NULL;
    if (old && connect_alike(backend, old_pool->backend) && strcmp(old->server->host, host) == 0)
        return server_ref(old->server);
    return server_new(address, host);
}

static bool pool_add(struct server_set *set, struct pool *pool, const struct config_endpoint *written,
                     const struct address *address, const struct server_set *previous) {
    struct pool_server *member = member_at(set, pool, address); /* one that is named twice weighs twice */
    if (!member) {
        member = &set->members[set->member_count];
        member->server = server_for(pool->backend, address, written->endpoint.host, previous);
        if (!member->server)
            return false;
        set->member_count++;
        pool->count++;
    }
    member->weight += written->weight;
    return true;
}

static bool pool_fill(struct server_set *set, struct pool *pool, const struct resolver *resolver,
                      const struct server_set *previous) {
    const struct config_endpoints *servers = &pool->backend->servers;
    pool->first = set->member_count;
    for (size_t i = 0; i < servers->count; i++) {
        struct resolution found = resolver_find(resolver, &servers->items[i].endpoint);
        pool->resolving |= !found.resolved;
        for (size_t j = 0; j < found.count; j++) {
            if (!pool_add(set, pool, &servers->items[i], &found.addresses[j], previous))
                return false;
        }
    }
    return true;
}

/* Loading a trust store is slow, so pools that trust the same one share a context. */
static bool pool_secure(const struct server_set *set, struct pool *pool, const struct server_set *previous,
                        struct error *error) {
    if (!pool->backend->tls)
        return true;
    SSL_CTX *shared =
        previous && previous->config == set->config ? previous->pools[pool - set->pools].tls : NULL;
    for (const struct pool *other = set->pools; !shared && other < pool; other++) {
        if (same_text(other->backend->tls_ca, pool->backend->tls_ca))
            shared = other->tls;
    }
    pool->tls = shared && SSL_CTX_up_ref(shared) ? shared : tls_client_context(pool->backend, error);
    return pool->tls != NULL;
}

static size_t count_addresses(const struct config *config, const struct resolver *resolver) {
    size_t count = 0;
    for (size_t i = 0; i < config->backend_count; i++) {
        for (size_t j = 0; j < config->backends[i].servers.count; j++) {
            count += resolver_find(resolver, &config->backends[i].servers.items[j].endpoint).count;
        }
    }
    return count;
}

static void server_set_free(struct server_set *set) {
    for (size_t i = 0; i < set->member_count; i++)
        server_unref(set->members[i].server);
    for (size_t i = 0; i < set->config->backend_count; i++)
        SSL_CTX_free(set->pools[i].tls);
    config_unref(set->config);
    free(set->members);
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
    set->members = calloc(count_addresses(config, resolver) + 1, sizeof *set->members);
    bool good = set->members != NULL;
    for (size_t i = 0; good && i < config->backend_count; i++) {
        struct pool *pool = &set->pools[i];
        pool->backend = &config->backends[i];
        good = pool_fill(set, pool, resolver, previous) && pool_secure(set, pool, previous, error);
    }
    if (good)
        return set;
    server_set_free(set);
    return NULL;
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
    for (size_t i = 0; i < set->config->backend_count; i++) {
        if (strcmp(set->pools[i].backend->name, name) == 0)
            return &set->pools[i];
    }
    return NULL;
}

const struct pool *server_set_pool(const struct server_set *set, const struct config_backend *backend) {
    size_t index = ((uintptr_t)backend - (uintptr_t)set->config->backends) / sizeof *backend;
    return index < set->config->backend_count ? &set->pools[index]
                                              : server_set_pool_named(set, backend->name);
}
