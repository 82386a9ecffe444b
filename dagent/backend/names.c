#include "dagent/backend/names.h"

#include <stdlib.h>

struct lookup {
    struct list node;
    struct names *names;
    struct endpoint endpoint;
    struct resolver_watch *watch;
    bool answered, wanted;
    size_t count;
    struct address *addresses;
};

static struct lookup *lookup_find(const struct names *names, const struct endpoint *endpoint) {
    LIST_EACH (node, &names->lookups) {
        struct lookup *lookup = CONTAINER_OF(node, struct lookup, node);
        if (lookup->endpoint.port == endpoint->port && strcmp(lookup->endpoint.host, endpoint->host) == 0)
            return lookup;
    }
    return NULL;
}

static void lookup_free(struct lookup *lookup) {
    list_remove(&lookup->node);
    resolver_unwatch(lookup->watch);
    free(lookup->addresses);
    free(lookup);
}

static void on_resolved(void *context, const struct address *addresses, size_t count) {
    struct lookup *lookup = context;
    struct address *copy = malloc(MAX(count, 1) * sizeof *copy);
    if (!copy) {
        log_error("no memory for the new addresses of %s; the old ones stay in use", lookup->endpoint.host);
        return;
    }
    bytes_copy(copy, bytes_of(addresses, count * sizeof *copy));
    free(lookup->addresses);
    lookup->addresses = copy;
    lookup->count = count;
    lookup->answered = true;
    if (count == 0)
        log_warning("backend server %s has no address; check its spelling and the name server",
                    lookup->endpoint.host);
    else
        log_info("backend server %s has %zu address%s", lookup->endpoint.host, count, count == 1 ? "" : "es");
    deferred_schedule(&lookup->names->loop->scheduler, lookup->names->changed);
}

static bool names_want(struct names *names, const struct endpoint *endpoint) {
    struct lookup *lookup = lookup_find(names, endpoint);
    if (!lookup) {
        lookup = calloc(1, sizeof *lookup);
        if (!lookup)
            return false;
        lookup->names = names;
        lookup->endpoint = *endpoint;
        list_append(&names->lookups, &lookup->node);
    }
    lookup->wanted = true;
    if (!lookup->watch && names->resolver)
        lookup->watch = resolver_watch(names->resolver, endpoint, names->interval_ms, on_resolved, lookup);
    return lookup->watch != NULL;
}

static void names_choose_resolver(struct names *names, const struct config_cluster *cluster) {
    struct address nameserver = { 0 };
    if (cluster->nameserver.count > 0)
        nameserver = cluster->nameserver.items[0].endpoint.address;
    bool same =
        nameserver.len == 0 ? names->nameserver.len == 0 : address_equal(&nameserver, &names->nameserver);
    if (names->resolver && same && names->interval_ms == cluster->dns_interval)
        return;
    LIST_EACH (node, &names->lookups) {
        struct lookup *lookup = CONTAINER_OF(node, struct lookup, node);
        resolver_unwatch(lookup->watch);
        lookup->watch = NULL;
    }
    resolver_free(names->resolver);
    names->resolver = resolver_new(names->loop, &nameserver, &(struct error){ 0 });
    names->nameserver = nameserver;
    names->interval_ms = cluster->dns_interval;
}

void names_init(struct names *names, struct loop *loop, struct deferred *changed) {
    *names = (struct names){ .loop = loop, .changed = changed };
    list_init(&names->lookups);
}

void names_clear(struct names *names) {
    for (struct list *node; (node = list_pop(&names->lookups));)
        lookup_free(CONTAINER_OF(node, struct lookup, node));
    resolver_free(names->resolver);
    names->resolver = NULL;
}

bool names_follow(struct names *names, const struct config *config) {
    names_choose_resolver(names, &config->cluster);
    bool complete = true;
    for (size_t i = 0; i < config->backend_count; i++) {
        const struct config_endpoints *servers = &config->backends[i].servers;
        for (size_t j = 0; j < servers->count; j++) {
            if (servers->items[j].endpoint.address.len == 0 &&
                !names_want(names, &servers->items[j].endpoint))
                complete = false;
        }
    }
    LIST_EACH (node, &names->lookups) {
        struct lookup *lookup = CONTAINER_OF(node, struct lookup, node);
        if (lookup->wanted)
            lookup->wanted = false;
        else
            lookup_free(lookup);
    }
    return complete;
}

bool names_find(const struct names *names, const struct endpoint *endpoint, struct address_list *addresses) {
    if (endpoint->address.len > 0) {
        *addresses = (struct address_list){ &endpoint->address, 1 };
        return true;
    }
    const struct lookup *lookup = lookup_find(names, endpoint);
    *addresses =
        lookup ? (struct address_list){ lookup->addresses, lookup->count } : (struct address_list){ 0 };
    return lookup && lookup->answered;
}
