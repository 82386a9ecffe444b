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

static struct member *member_at(const struct roster *roster, const struct pool *pool,
                                const struct address *address) {
    for (size_t i = pool->first; i < pool->first + pool->count; i++) {
        if (address_equal(&roster->members[i].server->address, address))
            return &roster->members[i];
    }
    return NULL;
}

static struct server *server_for(const struct config_backend *backend, const struct address *address,
                                 const char *host, const struct roster *previous) {
    const struct pool *old_pool = previous ? roster_pool(previous, backend) : NULL;
    const struct member *old = old_pool ? member_at(previous, old_pool, address) : NULL;
    if (old && connect_alike(backend, old_pool->backend) && strcmp(old->server->host, host) == 0)
        return server_ref(old->server);
    return server_new(address, host);
}

static bool pool_add(struct roster *roster, struct pool *pool, const struct config_endpoint *written,
                     const struct address *address, const struct roster *previous) {
    struct member *member = member_at(roster, pool, address); /* one that is named twice weighs twice */
    if (!member) {
        member = &roster->members[roster->member_count];
        member->server = server_for(pool->backend, address, written->endpoint.host, previous);
        if (!member->server)
            return false;
        roster->member_count++;
        pool->count++;
    }
    member->weight += written->weight;
    return true;
}

static bool pool_fill(struct roster *roster, struct pool *pool, const struct names *names,
                      const struct roster *previous) {
    const struct config_endpoints *servers = &pool->backend->servers;
    pool->first = roster->member_count;
    for (size_t i = 0; i < servers->count; i++) {
        struct address_list addresses;
        pool->resolving |= !names_find(names, &servers->items[i].endpoint, &addresses);
        for (size_t j = 0; j < addresses.count; j++) {
            if (!pool_add(roster, pool, &servers->items[i], &addresses.items[j], previous))
                return false;
        }
    }
    return true;
}

/* Loading a trust store is slow, so pools that trust the same one share a context. */
static bool pool_secure(const struct roster *roster, struct pool *pool, const struct roster *previous,
                        struct error *error) {
    if (!pool->backend->tls)
        return true;
    SSL_CTX *shared =
        previous && previous->config == roster->config ? previous->pools[pool - roster->pools].tls : NULL;
    for (const struct pool *other = roster->pools; !shared && other < pool; other++) {
        if (same_text(other->backend->tls_ca, pool->backend->tls_ca))
            shared = other->tls;
    }
    pool->tls = shared && SSL_CTX_up_ref(shared) ? shared : tls_client_context(pool->backend, error);
    return pool->tls != NULL;
}

static size_t count_addresses(const struct config *config, const struct names *names) {
    size_t count = 0;
    for (size_t i = 0; i < config->backend_count; i++) {
        for (size_t j = 0; j < config->backends[i].servers.count; j++) {
            struct address_list addresses;
            names_find(names, &config->backends[i].servers.items[j].endpoint, &addresses);
            count += addresses.count;
        }
    }
    return count;
}

static void roster_free(struct roster *roster) {
    for (size_t i = 0; i < roster->member_count; i++)
        server_unref(roster->members[i].server);
    for (size_t i = 0; i < roster->config->backend_count; i++)
        SSL_CTX_free(roster->pools[i].tls);
    config_unref(roster->config);
    free(roster->members);
    free(roster);
}

struct roster *roster_new(const struct config *config, const struct names *names,
                          const struct roster *previous, struct error *error) {
    error_set(error, "out of memory");
    struct roster *roster = calloc(1, sizeof *roster + config->backend_count * sizeof roster->pools[0]);
    if (!roster)
        return NULL;
    roster->references = 1;
    roster->generation = previous ? previous->generation + 1 : 1;
    roster->config = config_ref(config);
    roster->members = calloc(count_addresses(config, names) + 1, sizeof *roster->members);
    bool good = roster->members != NULL;
    for (size_t i = 0; good && i < config->backend_count; i++) {
        struct pool *pool = &roster->pools[i];
        pool->backend = &config->backends[i];
        good = pool_fill(roster, pool, names, previous) && pool_secure(roster, pool, previous, error);
    }
    if (good)
        return roster;
    roster_free(roster);
    return NULL;
}

struct roster *roster_ref(struct roster *roster) {
    roster->references++;
    return roster;
}

void roster_unref(struct roster *roster) {
    if (roster && --roster->references == 0)
        roster_free(roster);
}

const struct pool *roster_pool_named(const struct roster *roster, const char *name) {
    for (size_t i = 0; i < roster->config->backend_count; i++) {
        if (strcmp(roster->pools[i].backend->name, name) == 0)
            return &roster->pools[i];
    }
    return NULL;
}

const struct pool *roster_pool(const struct roster *roster, const struct config_backend *backend) {
    size_t index = ((uintptr_t)backend - (uintptr_t)roster->config->backends) / sizeof *backend;
    return index < roster->config->backend_count ? &roster->pools[index]
                                                 : roster_pool_named(roster, backend->name);
}
