/* Adding to the ledger, for the commands that do. */
#pragma once

#include "cli/cluster/cluster.h"

/* Signs a statement that outranks the one in force for that kind and subject. */
bool statement_supersede(struct cluster *cluster, enum statement_kind kind, const char *subject,
                         uint32_t value, struct error *error);
/* Sends the ledger to every member, and says which are unreachable. False if none has taken it. */
bool statements_publish(struct cluster *cluster, struct error *error);
