/* Every name that needs a certificate. It starts the jobs that are due, and passes their results to the
 * HAgents. */
#pragma once

#include "cli/acme/agents.h"
#include "common/base/idmap.h"

struct domains { /* fill in the first group, then call domains_init */
    struct agents *agents;
    struct jobs *jobs;

    const struct config *config;
    struct list all;
    struct idmap by_path;
    struct list working; /* those that have a job */
};

void domains_init(struct domains *domains);
/* Loads what is stored for names that are new. `root` is the ACME client's folder. The config is borrowed
 * until the next call; after a failure, the old one still is. */
bool domains_configure(struct domains *domains, const struct config *config, const char *root,
                       struct error *error);
void domains_tick(struct domains *domains);
void domains_send_all(struct domains *domains, struct channel *channel);
void domains_free(struct domains *domains); /* once no job is left */
