/* Which servers each backend has: an immutable snapshot, made anew after a reload or a change in DNS. */
#pragma once

#include <openssl/types.h>

#include "dagent/backend/names.h"
#include "dagent/backend/server.h"

struct member {
    struct server *server;
    uint32_t weight;
};

struct pool {
    const struct config_backend *backend;
    SSL_CTX *tls;        /* NULL for plain connections */
    bool resolving;      /* a name has had no outcome yet, so servers may be about to appear */
    size_t first, count; /* its part of the roster's members */
};

struct roster {
    _Atomic uint32_t references;
    uint64_t generation;
    const struct config *config;
    struct member *members;
    size_t member_count;
    struct pool pools[]; /* in the order of the config's backends */
};

/* Takes over each server of `previous`, which may be NULL, whose connections are still good. It reads CA
 * files only for a new config. NULL on failure. */
struct roster *roster_new(const struct config *config, const struct names *names,
                          const struct roster *previous, struct error *error);
struct roster *roster_ref(struct roster *roster);
void roster_unref(struct roster *roster); /* accepts NULL */

/* Each is NULL if there is none. A backend of another config is matched by its name. */
const struct pool *roster_pool_named(const struct roster *roster, const char *name);
const struct pool *roster_pool(const struct roster *roster, const struct config_backend *backend);
