/* Keeps every DNS name among a config's servers resolved. A name that stays keeps its addresses on a reload.
 */
#pragma once

#include "common/config/config.h"
#include "common/net/resolver.h"

struct names {
    struct loop *loop;
    struct deferred *changed; /* scheduled whenever a name's addresses do */
    struct resolver *resolver;
    struct address nameserver;
    uint32_t interval_ms;
    struct list lookups;
};

struct address_list {
    const struct address *items;
    size_t count;
};

void names_init(struct names *names, struct loop *loop, struct deferred *changed);
void names_clear(struct names *names);
/* False without memory: some names are not followed until it is called again. */
MUST_CHECK bool names_follow(struct names *names, const struct config *config);
/* The addresses of any endpoint. False while a name awaits its first outcome. */
bool names_find(const struct names *names, const struct endpoint *endpoint, struct address_list *addresses);
