#include "hagent/service.h"

#include <errno.h>

#include "common/base/clock.h"

enum { WORKER_TICK_MS = 250 }; /* so that an idle worker lets go of expired keys too */

/* Freeing thousands of certificates takes long enough to pause handshakes. So the set that a reload replaces
 * is kept until its handshakes are over, and is then freed on the thread that loads them. */
static void release_previous_sites(struct service *service) {
    sites_unref(service->previous_sites);
    service->previous_sites = NULL;
}

void *service_prepare(struct agent *agent, const struct config *config, struct error *error) {
    struct service *service = agent->state;
    if (!service)
        return sites_load(config, handshake_tune, NULL, error);
    release_previous_sites(service);
    return sites_reload(service->sites, config, error);
}

void service_discard(void *prepared) {
    sites_unref(prepared);
}

bool service_stale(struct agent *agent) {
    struct service *service = agent->state;
    if (clock_monotonic_ms() >= service->previous_needed_until_ms)
        release_previous_sites(service);
    write_queue_flush(&service->acme.files);
    return sites_stale(service->sites);
}

bool service_start(struct agent *agent, void *prepared, struct error *error) {
    struct service *service = calloc(1, sizeof *service + agent->self.workers * sizeof service->workers[0]);
    if (!service)
        return error_set(error, "out of memory");
    if (!acme_link_init(&service->acme, agent)) {
        acme_link_free(&service->acme);
        free(service);
        return error_set(error, "out of memory");
    }
    service->agent = agent;
    service->sites = prepared;
    service->ring.maker = node_name_hash(agent->self.name);
    pthread_mutex_init(&service->lock, NULL);
    agent->state = service;
    key_sharing_advance(agent);
    return true;
}

static uint64_t longest_handshake_ms(const struct config *config) {
    uint64_t longest = 0;
    for (size_t i = 0; i < config->listener_count; i++)
        longest = MAX(longest, config->listeners[i].handshake_timeout);
    return longest + 2 * HANDSHAKE_GRACE_MS;
}

bool service_reload(struct agent *agent, const struct config *config UNUSED, void *prepared,
                    struct error *error UNUSED) {
    struct service *service = agent->state;
    service->previous_sites = service->sites;
    service->previous_needed_until_ms = clock_monotonic_ms() + longest_handshake_ms(agent->config);
    service->sites = prepared;
    acme_link_sites_changed(&service->acme);
    return true;
}

void service_tick(struct agent *agent) {
    struct service *service = agent->state;
    key_sharing_advance(agent);
    acme_link_tick(&service->acme, service->sites);
}

void service_stop(struct agent *agent) {
    struct service *service = agent->state;
    acme_link_free(&service->acme);
    ticket_ring_free(&service->ring);
    ticket_keys_unref(service->ticket_keys);
    sites_unref(service->sites);
    sites_unref(service->previous_sites);
    pthread_mutex_destroy(&service->lock);
    free(service);
    agent->state = NULL;
}

bool service_can_serve(struct agent *agent) {
    const struct service *service = agent->state;
    for (unsigned i = 0; i < agent->self.workers; i++)
        if (!service->workers[i].core.has_dagent)
            return false;
    return true;
}

static struct service_worker *own_part(const struct worker *worker) {
    struct service *service = worker->agent->state;
    return &service->workers[worker->index];
}

static void fetch_ticket_keys(struct service_worker *own) {
    struct service *service = own->service;
    if (own->keys_version == service->keys_version)
        return;
    pthread_mutex_lock(&service->lock);
    own->keys_version = service->keys_version;
    hagent_worker_set_ticket_keys(&own->core, service->ticket_keys);
    pthread_mutex_unlock(&service->lock);
}

static void on_work(struct deferred *deferred) {
    struct service_worker *own = CONTAINER_OF(deferred, struct service_worker, on_work);
    fetch_ticket_keys(own);
    executor_notify(&own->executor);
}

static void on_tick(struct timer *timer) {
    struct service_worker *own = CONTAINER_OF(timer, struct service_worker, tick);
    fetch_ticket_keys(own);
    hagent_worker_shed(&own->core);
    timer_repeat(own->core.scheduler, timer, WORKER_TICK_MS);
}

bool service_worker_start(struct worker *worker) {
    struct service_worker *own = own_part(worker);
    own->service = worker->agent->state;
    own->on_work.run = on_work;
    own->tick.fire = on_tick;
    own->core.scheduler = &worker->loop->scheduler;
    own->core.workers = worker->agent->self.workers;
    own->core.totals = &own->service->totals;
    own->core.on_work = &own->on_work;
    own->core.now_us = clock_monotonic_us;
    hagent_worker_init(&own->core);
    if (!executor_start(&own->executor, &own->core, worker->loop)) {
        log_error("cannot start a thread for handshakes: %s; lower --workers, or raise the limits on threads "
                  "and open files",
                  strerror(errno));
        return false;
    }
    worker->state = &own->core;
    service_worker_refresh(worker);
    on_tick(&own->tick);
    return true;
}

void service_worker_refresh(struct worker *worker) {
    struct service_worker *own = own_part(worker);
    hagent_worker_configure(&own->core, worker->config, own->service->sites);
    fetch_ticket_keys(own);
}

void service_worker_cut(struct worker *worker) {
    hagent_worker_cut(worker->state);
}

void service_worker_stop(struct worker *worker) {
    struct service_worker *own = own_part(worker);
    executor_stop(&own->executor);
    deferred_cancel(&own->on_work);
    timer_cancel(&own->tick);
    hagent_worker_free(&own->core);
    worker->state = NULL;
}
