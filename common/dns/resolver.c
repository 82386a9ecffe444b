#include "common/dns/resolver.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/base/hash.h"
#include "common/base/idmap.h"
#include "common/base/metrics.h"
#include "common/dns/lookup.h"

enum { THREADS_MAX = 64 };

struct resolver {
    struct loop *loop;
    struct deferred *changed;
    struct address nameserver;
    uint32_t interval_ms;
    struct idmap by_key;
    struct list names, due; /* `due` wait for a thread */
    struct deferred start;
    unsigned running, unresolved;
};

/* A thread cannot be interrupted in the C library, so the loop may let go of a job that is still running. */
struct job {
    _Atomic unsigned references;
    _Atomic bool finished;
    int finished_fd;
    struct lookup lookup;
};

struct name {
    struct resolver *resolver;
    struct idmap_node by_key;
    struct list node, due;
    struct endpoint endpoint;
    struct lookup_result result;
    bool resolved, followed;
    struct timer again;
    struct job *job;
    struct event finished;
};

DEFINE_COUNTER(failures, "cssl_dns_failures_total", "", "DNS look-ups that got no usable answer.")

static void job_unref(struct job *job) {
    if (--job->references > 0)
        return;
    if (job->finished_fd >= 0)
        close(job->finished_fd);
    free(job->lookup.previous.addresses);
    free(job->lookup.result.addresses);
    free(job);
}

static void *job_run(void *argument) {
    struct job *job = argument;
    lookup_run(&job->lookup);
    job->finished = true;
    eventfd_write(job->finished_fd, 1);
    job_unref(job);
    return NULL;
}

static bool result_copy(struct lookup_result *to, const struct lookup_result *from) {
    struct address *addresses = malloc(MAX(from->count, 1) * sizeof *addresses);
    if (!addresses)
        return false;
    bytes_copy(addresses, bytes_of(from->addresses, from->count * sizeof *addresses));
    free(to->addresses);
    *to = *from;
    to->addresses = addresses;
    return true;
}

static bool same_addresses(const struct lookup_result *a, const struct lookup_result *b) {
    bool same = a->count == b->count;
    for (size_t i = 0; same && i < a->count; i++)
        same = address_equal(&a->addresses[i], &b->addresses[i]);
    return same;
}

static void name_end_job(struct name *name) {
    struct resolver *resolver = name->resolver;
    if (!name->job)
        return;
    event_del(&name->finished);
    job_unref(name->job);
    name->job = NULL;
    resolver->running--;
    deferred_schedule(&resolver->loop->scheduler, &resolver->start);
}

static void name_take_result(struct name *name, const struct lookup_result *result) {
    struct resolver *resolver = name->resolver;
    const char *host = name->endpoint.host;
    bool changed = !name->resolved || !same_addresses(&name->result, result);
    bool news = changed || result->problem != name->result.problem;
    metric_add(&failures, result->failed);
    if (!result_copy(&name->result, result))
        return;
    if (news && result->problem)
        log_warning("cannot resolve %s: %s; %s", host, result->problem,
                    result->count > 0 ? "its last addresses stay in use; check the name server"
                                      : "check its spelling and the name server");
    else if (news)
        log_info("%s has %zu address%s", host, result->count, result->count == 1 ? "" : "es");
    resolver->unresolved -= !name->resolved;
    name->resolved = true;
    if (changed)
        deferred_schedule(&resolver->loop->scheduler, resolver->changed);
}

static void on_finished(evutil_socket_t fd UNUSED, short what UNUSED, void *argument) {
    struct name *name = argument;
    if (name->job->finished && name->job->lookup.result.addresses)
        name_take_result(name, &name->job->lookup.result);
    name_end_job(name);
    timer_set(&name->resolver->loop->scheduler, &name->again, name->resolver->interval_ms);
}

static bool name_start_job(struct name *name) {
    struct resolver *resolver = name->resolver;
    struct job *job = name->job = calloc(1, sizeof *job);
    if (!job)
        return false;
    resolver->running++;
    job->references = 1;
    job->finished_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    job->lookup.endpoint = name->endpoint;
    job->lookup.nameserver = resolver->nameserver;
    event_assign(&name->finished, resolver->loop->base, job->finished_fd, EV_READ, on_finished, name);
    if (job->finished_fd < 0 || !result_copy(&job->lookup.previous, &name->result) ||
        event_add(&name->finished, NULL) != 0)
        return false;
    pthread_t thread;
    job->references++;
    if (pthread_create(&thread, NULL, job_run, job) == 0)
        return pthread_detach(thread) == 0;
    job->references--;
    return false;
}

static void on_start(struct deferred *deferred) {
    struct resolver *resolver = CONTAINER_OF(deferred, struct resolver, start);
    for (struct list *node; resolver->running < THREADS_MAX && (node = list_pop(&resolver->due));) {
        struct name *name = CONTAINER_OF(node, struct name, due);
        if (name_start_job(name))
            continue;
        log_error("cannot resolve %s: out of memory, threads or descriptors; raise this process's limits",
                  name->endpoint.host);
        metric_add(&failures, 1);
        name_end_job(name);
        timer_set(&resolver->loop->scheduler, &name->again, resolver->interval_ms);
    }
}

static void name_look_up_soon(struct name *name) {
    name_end_job(name);
    timer_cancel(&name->again);
    list_append(&name->resolver->due, &name->due);
    deferred_schedule(&name->resolver->loop->scheduler, &name->resolver->start);
}

static void on_again(struct timer *timer) {
    name_look_up_soon(CONTAINER_OF(timer, struct name, again));
}

static void name_free(struct name *name) {
    name_end_job(name);
    timer_cancel(&name->again);
    list_remove(&name->due);
    list_remove(&name->node);
    idmap_remove(&name->resolver->by_key, &name->by_key);
    name->resolver->unresolved -= !name->resolved;
    free(name->result.addresses);
    free(name);
}

static uint64_t key_of(const struct endpoint *endpoint) {
    return hash_bytes(bytes_of_text(endpoint->host), endpoint->port);
}

static struct name *name_find(const struct resolver *resolver, const struct endpoint *endpoint) {
    struct idmap_node *node = idmap_find(&resolver->by_key, key_of(endpoint));
    return node ? CONTAINER_OF(node, struct name, by_key) : NULL;
}

static struct name *name_new(struct resolver *resolver, const struct endpoint *endpoint) {
    struct name *name = malloc(sizeof *name);
    if (!name)
        return NULL;
    *name = (struct name){
        .resolver = resolver, .by_key.key = key_of(endpoint), .endpoint = *endpoint, .again.fire = on_again
    };
    if (!idmap_insert(&resolver->by_key, &name->by_key)) {
        free(name);
        return NULL;
    }
    list_append(&resolver->names, &name->node);
    resolver->unresolved++;
    name_look_up_soon(name);
    return name;
}

struct resolver *resolver_new(struct loop *loop, struct deferred *changed) {
    struct resolver *resolver = malloc(sizeof *resolver);
    if (!resolver)
        return NULL;
    *resolver = (struct resolver){ .loop = loop, .changed = changed, .start.run = on_start };
    list_init(&resolver->names);
    list_init(&resolver->due);
    return resolver;
}

void resolver_free(struct resolver *resolver) {
    if (!resolver)
        return;
    for (struct list *node; (node = list_pop(&resolver->names));)
        name_free(CONTAINER_OF(node, struct name, node));
    deferred_cancel(&resolver->start);
    idmap_free(&resolver->by_key);
    free(resolver);
}

bool resolver_follow(struct resolver *resolver, const struct config_endpoints *endpoints) {
    bool complete = true;
    for (size_t i = 0; i < endpoints->count; i++) {
        const struct endpoint *endpoint = &endpoints->items[i].endpoint;
        if (endpoint->address.len > 0)
            continue;
        struct name *name = name_find(resolver, endpoint);
        if (name || (name = name_new(resolver, endpoint)))
            name->followed = true;
        else
            complete = false;
    }
    return complete;
}

void resolver_commit(struct resolver *resolver, const struct config_cluster *cluster) {
    struct address nameserver = { 0 };
    if (cluster->nameserver.count > 0)
        nameserver = cluster->nameserver.items[0].endpoint.address;
    bool same =
        resolver->interval_ms == cluster->dns_interval &&
        (nameserver.len + resolver->nameserver.len == 0 || address_equal(&nameserver, &resolver->nameserver));
    resolver->nameserver = nameserver;
    resolver->interval_ms = cluster->dns_interval;
    LIST_EACH (node, &resolver->names) {
        struct name *name = CONTAINER_OF(node, struct name, node);
        if (!name->followed) {
            name_free(name);
            continue;
        }
        name->followed = false;
        if (!same)
            name_look_up_soon(name);
    }
}

struct resolution resolver_find(const struct resolver *resolver, const struct endpoint *endpoint) {
    if (endpoint->address.len > 0)
        return (struct resolution){ .resolved = true, .addresses = &endpoint->address, .count = 1 };
    const struct name *name = name_find(resolver, endpoint);
    if (!name)
        return (struct resolution){ 0 };
    return (struct resolution){ name->resolved, name->result.addresses, name->result.count,
                                name->result.problem };
}

bool resolver_settled(const struct resolver *resolver) {
    return resolver->unresolved == 0;
}

void resolver_warn(const struct resolver *resolver, const char *kind, struct warnings *warnings) {
    LIST_EACH (node, &resolver->names) {
        const struct name *name = CONTAINER_OF(node, struct name, node);
        if (name->result.problem)
            warnings_add(warnings, WARNING_NAME_UNRESOLVED, "check its spelling and the name server",
                         "%s %s does not resolve: %s%s", kind, name->endpoint.host, name->result.problem,
                         name->result.count > 0 ? ", so its last addresses stay in use" : "");
    }
}
