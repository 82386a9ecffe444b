/* The sockets on which clients connect: for each address of the config, one per worker, so that the kernel
 * spreads connections without waking every thread. For the control thread. */
#pragma once

#include "common/config/config.h"

struct listener_address {
    const struct config_listener *listener;
    struct config_place place;
    bool plain; /* of `redirect_from` */
    struct address address;
    int *fds; /* one per worker */
};

struct listeners {
    const struct config *config;
    unsigned workers;
    size_t count;
    struct listener_address addresses[];
};

/* Resolves the config's addresses, which may block; it makes no socket. NULL on failure. */
struct listeners *listeners_plan(const struct config *config, unsigned workers, struct error *error);
/* Binds the planned addresses, but shares those that `old`, which may be NULL, has bound. */
bool listeners_bind(struct listeners *listeners, const struct listeners *old, struct error *error);
bool listeners_listen(const struct listeners *listeners, struct error *error);
/* Makes the kernel refuse new connections, while the sockets stay bound. */
void listeners_refuse(const struct listeners *listeners);
/* Forgets the sockets that `other` uses too, so that listeners_free leaves them open. Both may be NULL. */
void listeners_unshare(struct listeners *listeners, const struct listeners *other);
void listeners_free(struct listeners *listeners); /* accepts NULL */
