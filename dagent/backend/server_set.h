/* The pools of all backends: an immutable snapshot, made anew after a reload, a drain or a change in DNS. */
#pragma once

#include "common/dns/resolver.h"
#include "dagent/backend/pool.h"

struct server_set {
    _Atomic uint32_t references;
    uint64_t generation;
    const struct config *config;
    struct idmap by_name;
    size_t pool_count;
    struct pool pools[]; /* in the order of the config's backends */
};

/* Takes over each server of `previous`, which may be NULL, whose connections are still good. It reads TLS
 * files only for a new config. NULL on failure. */
struct server_set *server_set_new(const struct config *config, const struct resolver *resolver,
                                  const struct server_set *previous, struct error *error);
struct server_set *server_set_ref(struct server_set *set);
void server_set_unref(struct server_set *set); /* accepts NULL */

/* Each is NULL if there is none. A backend of another config is matched by its name. */
const struct pool *server_set_pool_named(const struct server_set *set, const char *name);
const struct pool *server_set_pool(const struct server_set *set, const struct config_backend *backend);
/* Reads "BACKEND/ADDRESS". */
const struct pool *server_set_parse_server(const struct server_set *set, const char *text,
                                           struct endpoint *endpoint);
