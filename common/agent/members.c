/* Follows the config's members through DNS, and tells every thread's mesh whom to dial. */
#include <stdlib.h>

#include "common/agent/runtime.h"
#include "common/net/resolver.h"

struct cluster_member { /* one entry of gagents, hagents or dagents */
    struct list node;
    struct runtime *runtime;
    enum role role;
    struct address_text written;
    struct resolver_watch *watch;
    struct address *addresses;
    size_t count;
    bool resolved, listed;
};

struct members {
    struct resolver *resolver;
    struct address nameserver;
    uint32_t interval;
    struct list all;
};

struct member_set {
    enum role role;
    struct address *addresses;
    size_t count;
};

static void tell_worker(struct worker *worker, void *context) {
    const struct member_set *set = context;
    mesh_set_members(&thread_of(worker)->mesh, set->role, set->addresses, set->count);
}

static void publish(struct runtime *runtime, enum role role) {
    struct buffer all = { 0 };
    bool complete = true, ok = true;
    LIST_EACH (node, &runtime->members->all) {
        struct cluster_member *member = CONTAINER_OF(node, struct cluster_member, node);
        if (member->role != role)
            continue;
        complete = complete && member->resolved;
        ok = ok && buffer_append(&all, bytes_of(member->addresses, member->count * sizeof(struct address)));
    }
    struct member_set set = { role, (void *)all.data, buffer_len(&all) / sizeof(struct address) };
    const struct agent_role *own = runtime->agent.role;
    if (complete && ok && role_in(role, own->control_dials))
        mesh_set_members(&runtime->mesh, role, set.addresses, set.count);
    if (complete && ok && role_in(role, own->workers_dial))
        agent_each_worker(&runtime->agent, tell_worker, &set);
    buffer_free(&all);
}

static void on_resolved(void *context, const struct address *addresses, size_t count) {
    struct cluster_member *member = context;
    struct address *copy = calloc(count + 1, sizeof *copy);
    if (!copy)
        return;
    bytes_copy(copy, bytes_of(addresses, count * sizeof *copy));
    free(member->addresses);
    member->addresses = copy;
    member->count = count;
    member->resolved = true;
    publish(member->runtime, member->role);
}

static void member_free(struct cluster_member *member) {
    resolver_unwatch(member->watch);
    list_remove(&member->node);
    free(member->addresses);
    free(member);
}

/* An entry that stays keeps its addresses, so that a reload does not depend on DNS being up. */
static bool member_keep(struct runtime *runtime, enum role role, const struct endpoint *endpoint) {
    struct members *members = runtime->members;
    struct address_text written = endpoint_format(endpoint);
    LIST_EACH (node, &members->all) {
        struct cluster_member *member = CONTAINER_OF(node, struct cluster_member, node);
        if (member->role == role && strcmp(member->written.text, written.text) == 0)
            return member->listed = true;
    }
    struct cluster_member *member = malloc(sizeof *member);
    if (!member)
        return false;
    *member = (struct cluster_member){ .runtime = runtime, .role = role, .written = written, .listed = true };
    list_append(&members->all, &member->node);
    member->watch = resolver_watch(members->resolver, endpoint, members->interval, on_resolved, member);
    if (member->watch)
        return true;
    member_free(member);
    return false;
}

void members_free(struct members *members) {
    if (!members)
        return;
    for (struct list *node; (node = list_pop(&members->all));)
        member_free(CONTAINER_OF(node, struct cluster_member, node));
    resolver_free(members->resolver);
    free(members);
}

static bool use_resolver(struct runtime *runtime, const struct config_cluster *cluster, struct error *error) {
    struct address nameserver = { 0 };
    if (cluster->nameserver.count > 0)
        nameserver = cluster->nameserver.items[0].endpoint.address;
    struct members *old = runtime->members;
    if (old && old->interval == cluster->dns_interval &&
        (old->nameserver.len + nameserver.len == 0 || address_equal(&old->nameserver, &nameserver)))
        return true;
    struct members *members = malloc(sizeof *members);
    if (!members)
        return error_set(error, "out of memory");
    *members = (struct members){
        resolver_new(runtime->agent.loop, &nameserver, error), nameserver, cluster->dns_interval, { 0 }
    };
    list_init(&members->all);
    if (!members->resolver) {
        members_free(members);
        return false;
    }
    members_free(old);
    runtime->members = members;
    return true;
}

bool members_apply(struct runtime *runtime, struct error *error) {
    const struct config_cluster *cluster = &runtime->agent.config->cluster;
    if (!use_resolver(runtime, cluster, error))
        return false;
    unsigned dialled = runtime->agent.role->control_dials | runtime->agent.role->workers_dial;
    bool ok = true;
    for (enum role role = 0; role < (enum role)AGENT_ROLE_COUNT; role++)
        for (size_t i = 0; role_in(role, dialled) && i < cluster->members[role].count; i++)
            ok = member_keep(runtime, role, &cluster->members[role].items[i].endpoint) && ok;
    LIST_EACH (node, &runtime->members->all) {
        struct cluster_member *member = CONTAINER_OF(node, struct cluster_member, node);
        if (member->listed)
            member->listed = false;
        else
            member_free(member);
    }
    for (enum role role = 0; role < (enum role)AGENT_ROLE_COUNT; role++)
        publish(runtime, role);
    return ok || error_set(error, "out of memory for the list of members");
}

static void check_worker(struct worker *worker, void *context) {
    bool *settled = context;
    *settled = *settled && mesh_settled(&thread_of(worker)->mesh);
}

bool members_settled(struct runtime *runtime) {
    bool settled = mesh_settled(&runtime->mesh);
    LIST_EACH (node, &runtime->members->all)
        settled = settled && CONTAINER_OF(node, struct cluster_member, node)->resolved;
    if (settled)
        agent_each_worker(&runtime->agent, check_worker, &settled);
    return settled;
}
