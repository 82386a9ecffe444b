/* cssl-dagent: carries sessions on after their handshake, and talks to the backends. */
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/metrics.h"
#include "dagent/backend/backends.h"
#include "dagent/log/access_log.h"
#include "dagent/session/replication.h"
#include "dagent/upgrade.h"

enum { INHERITANCE_WAIT_MS = 15000 };

struct dagent {
    struct copier copier; /* first, because the control links' context is this struct */
    struct agent *agent;
    struct table *table;
    struct backends *backends;
    struct access_log *access_log;
    struct inheritance inheritance;
    _Atomic bool copy_wanted;
    bool has_copied; /* the tables of the peers that were up at the start */
};

struct dagent_worker {
    struct worker *worker;
    struct dagent *dagent;
    struct depot *depot;
    struct access_log_writer *access_log;
    _Atomic bool recheck_posted;
};

static void recheck(void *argument) {
    struct dagent_worker *self = argument;
    self->recheck_posted = false;
    depot_recheck(self->depot);
}

static void recheck_workers(struct dagent *dagent, const struct dagent_worker *except, bool all) {
    for (unsigned i = 0; i < dagent->agent->self.workers; i++) {
        struct dagent_worker *other = dagent->agent->workers[i]->state;
        if (other != except && (all || other->depot->parked_count > 0) &&
            !atomic_exchange(&other->recheck_posted, true) && !loop_post(other->worker->loop, recheck, other))
            other->recheck_posted = false;
    }
}

static void on_sessions_copied(void *dagent) {
    recheck_workers(dagent, NULL, false);
}

static void recheck_others(void *context, bool all) {
    struct dagent_worker *self = context;
    recheck_workers(self->dagent, self, all);
}

static void start_copy(void *argument) {
    struct dagent *dagent = argument;
    copier_copy_again(&dagent->copier);
    dagent->copy_wanted = false;
}

static void copy_again(void *context) {
    struct dagent *dagent = ((struct dagent_worker *)context)->dagent;
    if (!atomic_exchange(&dagent->copy_wanted, true) && !loop_post(dagent->agent->loop, start_copy, dagent))
        dagent->copy_wanted = false;
}

static bool copying(void *context) {
    struct dagent *dagent = ((struct dagent_worker *)context)->dagent;
    return dagent->copy_wanted || dagent->copier.awaited > 0;
}

static bool pass_relay(void *context, uint64_t successor, struct conduit *stream) {
    return inheritance_pass(((struct dagent_worker *)context)->dagent->agent, successor, stream);
}

static bool take_relay(void *context, struct session_id id, struct relay_state *relay) {
    return inheritance_take(&((struct dagent_worker *)context)->dagent->inheritance, id, relay);
}

static void on_parcel(struct agent *agent, struct parcel *parcel) {
    struct dagent *dagent = agent->state;
    inheritance_receive(&dagent->inheritance, parcel);
    recheck_workers(dagent, NULL, false);
}

static void stop(struct agent *agent) {
    struct dagent *dagent = agent->state;
    copier_stop(&dagent->copier);
    inheritance_free(&dagent->inheritance);
    access_log_close(dagent->access_log);
    backends_free(dagent->backends);
    table_free(dagent->table);
    free(dagent);
}

static bool start(struct agent *agent, void *prepared UNUSED, struct error *error) {
    struct dagent *dagent = agent->state = calloc(1, sizeof *dagent);
    if (!dagent)
        return error_set(error, "out of memory");
    dagent->agent = agent;
    dagent->table = table_new();
    inheritance_init(&dagent->inheritance);
    copier_init(&dagent->copier, &agent->loop->agenda, dagent->table, on_sessions_copied, dagent);
    if ((!dagent->table && !error_set(error, "out of memory")) ||
        !(dagent->backends = backends_new(agent->loop, agent->config, error)) ||
        !(dagent->access_log = access_log_open(agent->config, error))) {
        stop(agent);
        return false;
    }
    table_configure(dagent->table, agent->config->cluster.session_lease, agent->config->cluster.max_sessions);
    return true;
}

static bool reload(struct agent *agent, const struct config *config, void *prepared UNUSED,
                   struct error *error) {
    struct dagent *dagent = agent->state;
    if (!access_log_check(config, error) || !backends_reload(dagent->backends, config, error))
        return false;
    access_log_reopen(dagent->access_log, config);
    table_configure(dagent->table, config->cluster.session_lease, config->cluster.max_sessions);
    return true;
}

static void tick(struct agent *agent) {
    struct dagent *dagent = agent->state;
    table_sweep(dagent->table, agent->loop->agenda.now_ms);
    uint64_t now_ms = clock_monotonic_ms();
    inheritance_expire(&dagent->inheritance, now_ms - MIN(now_ms, INHERITANCE_WAIT_MS));
}

static void worker_refresh(struct worker *worker) {
    struct dagent_worker *self = worker->state;
    struct surroundings *surroundings = &self->depot->surroundings;
    surroundings->config = worker->config;
    surroundings->access_log = worker->config->cluster.access_log.text ? self->access_log : NULL;
    upstreams_refresh(surroundings->upstreams);
}

static bool worker_start(struct worker *worker) {
    struct dagent *dagent = worker->agent->state;
    struct dagent_worker *self = calloc(1, sizeof *self);
    if (!self)
        return false;
    struct surroundings surroundings = { .agenda = &worker->loop->agenda,
                                         .upstreams = upstreams_new(dagent->backends, worker->loop) };
    struct depot_hooks hooks = { recheck_others, copy_again, copying, pass_relay, take_relay, self };
    self->worker = worker;
    self->dagent = dagent;
    self->access_log = access_log_writer_new(dagent->access_log, surroundings.agenda);
    if (!surroundings.upstreams || !self->access_log ||
        !(self->depot = depot_new(&surroundings, dagent->table, &hooks))) {
        access_log_writer_free(self->access_log);
        upstreams_free(surroundings.upstreams);
        free(self);
        return false;
    }
    worker->state = self;
    worker->links.context = self->depot;
    worker_refresh(worker);
    return true;
}

static void worker_cut(struct worker *worker) {
    depot_cut_all(((struct dagent_worker *)worker->state)->depot);
}

static void worker_stop(struct worker *worker) {
    struct dagent_worker *self = worker->state;
    struct upstreams *upstreams = self->depot->surroundings.upstreams;
    depot_free(self->depot);
    upstreams_free(upstreams);
    access_log_writer_free(self->access_log);
    free(self);
}

static bool has_inherited(struct agent *agent) {
    return ((struct dagent *)agent->state)->copier.awaited == 0;
}

static bool can_serve(struct agent *agent) {
    struct dagent *dagent = agent->state;
    dagent->has_copied = dagent->has_copied || (agent->settled && dagent->copier.awaited == 0);
    return dagent->has_copied;
}

static uint32_t carrying(struct agent *agent) {
    struct dagent *dagent = agent->state;
    return depot_streams_total() + dagent->inheritance.count + backends_delivering(dagent->backends);
}

static void describe(struct agent *agent, json_t *status) {
    struct dagent *dagent = agent->state;
    json_object_set_new(status, "sessions", json_integer(table_count(dagent->table)));
    json_object_set_new(status, "attached", json_integer(depot_streams_total()));
    json_object_set_new(status, "requests", json_integer(metrics_total("cssl_requests_total")));
    json_object_set_new(status, "backends", backends_describe(dagent->backends));
}

static bool render_metrics(struct agent *agent, struct buffer *out) {
    return backends_render_metrics(((struct dagent *)agent->state)->backends, out);
}

int main(int argc, char **argv) {
    static const struct agent_role role = {
        .role = ROLE_DAGENT,
        .control_dials = DAGENTS,
        .worker_links = &depot_channels,
        .control_links = &copier_channels,
        .start = start,
        .reload = reload,
        .tick = tick,
        .stop = stop,
        .worker_start = worker_start,
        .worker_refresh = worker_refresh,
        .worker_cut = worker_cut,
        .worker_stop = worker_stop,
        .can_serve = can_serve,
        .carrying = carrying,
        .describe = describe,
        .render_metrics = render_metrics,
        .on_parcel = on_parcel,
        .has_inherited = has_inherited,
    };
    return agent_main(&role, argc, argv);
}
