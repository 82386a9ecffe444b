/* Follows the config's members through DNS, and tells every thread's mesh whom to dial. */
#include <stdlib.h>

#include "common/agent/runtime.h"
#include "common/dns/resolver.h"

struct members {
    struct runtime *runtime;
    struct resolver *resolver;
    struct deferred changed;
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

/* A role's list stays as it was until each of its names has had a first look-up. */
static void publish_role(struct runtime *runtime, enum role role) {
    const struct config_endpoints *listed = &runtime->agent.config->cluster.members[role];
    struct buffer all = { 0 };
    bool complete = true;
    for (size_t i = 0; complete && i < listed->count; i++) {
        struct resolution found = resolver_find(runtime->members->resolver, &listed->items[i].endpoint);
        complete = found.resolved &&
                   buffer_append(&all, bytes_of(found.addresses, found.count * sizeof(struct address)));
    }
    struct member_set set = { role, (void *)all.data, buffer_len(&all) / sizeof(struct address) };
    const struct agent_role *own = runtime->agent.role;
    if (complete && role_in(role, own->control_dials))
        mesh_set_members(&runtime->mesh, role, set.addresses, set.count);
    if (complete && role_in(role, own->workers_dial))
        agent_each_worker(&runtime->agent, tell_worker, &set);
    buffer_free(&all);
}

static void on_changed(struct deferred *deferred) {
    struct members *members = CONTAINER_OF(deferred, struct members, changed);
    for (enum role role = 0; role < (enum role)AGENT_ROLE_COUNT; role++)
        publish_role(members->runtime, role);
}

void members_free(struct members *members) {
    if (!members)
        return;
    resolver_free(members->resolver);
    deferred_cancel(&members->changed);
    free(members);
}

static struct members *members_new(struct runtime *runtime) {
    struct members *members = malloc(sizeof *members);
    if (!members)
        return NULL;
    *members = (struct members){ .runtime = runtime, .changed.run = on_changed };
    members->resolver = resolver_new(runtime->agent.loop, &members->changed);
    if (members->resolver)
        return members;
    free(members);
    return NULL;
}

bool members_apply(struct runtime *runtime, struct error *error) {
    if (!runtime->members && !(runtime->members = members_new(runtime)))
        return error_set(error, "out of memory");
    struct members *members = runtime->members;
    const struct config_cluster *cluster = &runtime->agent.config->cluster;
    unsigned dialled = runtime->agent.role->control_dials | runtime->agent.role->workers_dial;
    bool ok = true;
    for (enum role role = 0; role < (enum role)AGENT_ROLE_COUNT; role++)
        ok = (!role_in(role, dialled) || resolver_follow(members->resolver, &cluster->members[role])) && ok;
    resolver_commit(members->resolver, cluster);
    /* Deferred, because at the start the workers do not run yet. */
    deferred_schedule(&runtime->agent.loop->scheduler, &members->changed);
    return ok || error_set(error, "out of memory for the list of members");
}

static void check_worker(struct worker *worker, void *context) {
    bool *settled = context;
    *settled = *settled && mesh_settled(&thread_of(worker)->mesh);
}

bool members_settled(struct runtime *runtime) {
    const struct members *members = runtime->members;
    bool settled = mesh_settled(&runtime->mesh) && resolver_settled(members->resolver) &&
                   !list_linked(&members->changed.node);
    if (settled)
        agent_each_worker(&runtime->agent, check_worker, &settled);
    return settled;
}

bool agent_awaits_members(struct agent *agent) {
    const struct runtime *runtime = runtime_of(agent);
    return !agent->settled || !mesh_settled(&runtime->mesh);
}

void members_each_down(struct runtime *runtime, void (*visit)(const struct member_down *, void *),
                       void *context) {
    mesh_each_down(&runtime->mesh, visit, context);
    for (enum role role = 0; role < (enum role)AGENT_ROLE_COUNT; role++) {
        const struct config_endpoints *listed = &runtime->agent.config->cluster.members[role];
        for (size_t i = 0; role_in(role, runtime->agent.role->control_dials) && i < listed->count; i++) {
            const struct endpoint *endpoint = &listed->items[i].endpoint;
            struct resolution found = resolver_find(runtime->members->resolver, endpoint);
            if (found.resolved && found.count == 0)
                visit(
                    &(struct member_down){ role, endpoint_format(endpoint), "", "its name does not resolve" },
                    context);
        }
    }
}

void members_warn(const struct runtime *runtime, struct warnings *warnings) {
    resolver_warn(runtime->members->resolver, "member", warnings);
}
