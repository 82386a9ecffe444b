/* The warnings of a whole cluster, for `cssl status` and the status page: those of each agent, with equal
 * ones merged, and those that show only when agents are compared. */
#pragma once

#include <jansson.h>

enum { CREDENTIAL_WARNING_DAYS = 30 };

/* `agents` is the array of `cssl status --json`. The result has entries as from warning_new, the critical
 * ones first. If agents have reported an entry, `agents` in it names them, as in "dagent d1". */
json_t *cluster_warnings(const json_t *agents);
/* Appends a warning if the credential, an object with `expires` and `shared`, is near its end. */
void cluster_warn_of_expiry(json_t *warnings, const char *whose, const json_t *credential);
