/* An HAgent's config and certificate, made on the spot: the listener "web" in http mode, and "raw" in tcp. */
#pragma once

#include "hagent/worker.h"

struct site {
    const struct config *config, *one_replica, *two_replicas;
    struct sites *sites;
    struct ticket_keys *ticket_keys;
};

struct site site_new(void); /* it ends the program if it fails */
void site_free(struct site *site);
