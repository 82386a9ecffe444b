/* cssl drain --server and cssl undrain --server. The order is a statement in the ledger, so it outlasts
 * reloads, restarts and upgrades, and reaches DAgents that join later. */
#pragma once

#include "cli/cluster/cluster.h"

bool drain_server(struct cluster *cluster, const struct arguments *arguments, struct error *error);
bool undrain_server(struct cluster *cluster, const struct arguments *arguments, struct error *error);
