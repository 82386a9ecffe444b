/* Keeps a set of names resolved, without ever blocking its loop. Members, backends and commands all use it.
 */
#pragma once

#include "common/admin/warnings.h"
#include "common/config/config.h"
#include "common/loop/loop.h"

struct resolver;

struct resolution { /* valid until the loop's next turn, or until the set of names changes */
    bool resolved;  /* false until the first look-up has ended, well or not */
    const struct address *addresses;
    size_t count;
    const char *problem; /* NULL, or why the last look-up gave no address or left old ones in use */
};

/* Schedules `changed` when a name's first look-up ends, and whenever its addresses change. NULL without
 * memory. */
struct resolver *resolver_new(struct loop *loop, struct deferred *changed);
void resolver_free(struct resolver *resolver); /* accepts NULL, and waits for no look-up */

/* To change the set, follow each list, and then commit: that drops the names which no list had, and applies
 * `nameserver` and `dns_interval`. A name that stays keeps its addresses. False without memory. */
MUST_CHECK bool resolver_follow(struct resolver *resolver, const struct config_endpoints *endpoints);
void resolver_commit(struct resolver *resolver, const struct config_cluster *cluster);

/* An endpoint that is written as an address resolves to itself. */
struct resolution resolver_find(const struct resolver *resolver, const struct endpoint *endpoint);
/* Whether every name has had its first look-up. */
bool resolver_settled(const struct resolver *resolver);
/* Warns of each name whose last look-up had a problem. `kind` says what the names are, as in "member". */
void resolver_warn(const struct resolver *resolver, const char *kind, struct warnings *warnings);
