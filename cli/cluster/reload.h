/* Reloading in two steps: no agent switches until every one that answers has said that it can. */
#pragma once

#include "cli/cluster/cluster.h"

/* Prints a line to `progress`, unless that is NULL, for each agent that has switched. It fails if more than
 * `may_miss` members are unreachable, though the others have then switched. */
bool reload_cluster(struct cluster *cluster, FILE *progress, unsigned may_miss, struct error *error);
