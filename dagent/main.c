/* cssl-dagent: carries sessions on after their handshake, and talks to the backends. */
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/metrics.h"
#include "dagent/backend/report.h"
#include "dagent/health/health_check.h"
#include "dagent/log/access_log.h"
#include "dagent/proxy/resources.h"
#include "dagent/session/replication.h"
#include "dagent/session/revocations.h"
#include "dagent/upgrade.h"

enum { RELAY_UPGRADE_WAIT_MS = 15000 };

struct dagent {
    struct replication replication; /* first, because the control links' context is this struct */
    struct agent *agent;
    struct table *table;
    struct backends *backends;
    struct health_checks *health_checks;
    struct access_log *access_log;
    struct revocations *revocations, *previous_revocations; /* workers use the second until their refresh */
    struct relay_upgrade relays;
    _Atomic uint64_t tls_successor; /* the instance that can take relays to TLS backends, or 0 */
    _Atomic bool copy_wanted;
    _Atomic bool peers_answered; /* or have failed to; until then, one may have sessions for this DAgent */
    bool giving_sessions;        /* to its successor */
    bool has_copied;             /* the tables of the peers that were up at the start */
};

struct worker_state {
    struct worker *worker;
    struct dagent *dagent;
    struct dagent_worker *core;
    struct access_log_writer *access_log;
    _Atomic bool recheck_posted;
};

static void recheck(void *argument) {
    struct worker_state *self = argument;
    self->recheck_posted = false;
    dagent_worker_recheck(self->core);
}

static void recheck_workers(struct dagent *dagent, const struct worker_state *except, bool all) {
    for (unsigned i = 0; i < dagent->agent->self.workers; i++) {
        struct worker_state *other = dagent->agent->workers[i]->state;
        if (other != except && (all || other->core->parked_count > 0) &&
            !atomic_exchange(&other->recheck_posted, true) && !loop_post(other->worker->loop, recheck, other))
            other->recheck_posted = false;
    }
}

static void on_sessions_copied(void *dagent) {
    recheck_workers(dagent, NULL, false);
}

static void recheck_others(void *context, bool all) {
    struct worker_state *self = context;
    recheck_workers(self->dagent, self, all);
}

static void start_copy(void *argument) {
    struct dagent *dagent = argument;
    replication_copy_again(&dagent->replication);
    dagent->copy_wanted = false;
}

static void copy_again(void *context) {
    struct dagent *dagent = ((struct worker_state *)context)->dagent;
    if (!atomic_exchange(&dagent->copy_wanted, true) && !loop_post(dagent->agent->loop, start_copy, dagent))
        dagent->copy_wanted = false;
}

static bool copying(void *context) {
    struct dagent *dagent = ((struct worker_state *)context)->dagent;
    return !dagent->peers_answered || dagent->copy_wanted || dagent->replication.awaited > 0;
}

static bool pass_relay(void *context, uint64_t successor, struct client_stream *stream) {
    struct dagent *dagent = ((struct worker_state *)context)->dagent;
    return relay_upgrade_pass(dagent->agent, successor, successor == dagent->tls_successor, stream);
}

static bool take_relay(void *context, struct session_id id, struct relay_state *relay) {
    return relay_upgrade_take(&((struct worker_state *)context)->dagent->relays, id, relay);
}

static bool restore(struct agent *agent, struct slot *slot) {
    struct dagent *dagent = agent->state;
    return slot->kind == SLOT_SESSION
               ? table_restore(dagent->table, slot)
               : slot->kind == SLOT_RELAY && relay_upgrade_restore(&dagent->relays, slot);
}

static void on_upgrade_message(struct agent *agent, struct upgrade_message *received) {
    struct dagent *dagent = agent->state;
    relay_upgrade_receive(&dagent->relays, received);
    recheck_workers(dagent, NULL, false);
}

/* Follows the ledger's drained servers. Without memory they stay as they were. */
static void refresh(struct agent *agent) {
    struct buffer drained = { 0 };
    if (ledger_drained_servers(agent->ledger, &drained))
        backends_set_drained(((struct dagent *)agent->state)->backends, &drained);
    buffer_free(&drained);
}

static void stop(struct agent *agent) {
    struct dagent *dagent = agent->state;
    replication_stop(&dagent->replication);
    relay_upgrade_free(&dagent->relays);
    access_log_close(dagent->access_log);
    health_checks_free(dagent->health_checks);
    backends_free(dagent->backends);
    table_free(dagent->table);
    revocations_free(dagent->revocations);
    revocations_free(dagent->previous_revocations);
    free(dagent);
}

static void *prepare(struct agent *agent, const struct config *config, struct error *error) {
    const struct dagent *dagent = agent->state;
    struct revocations *revocations = revocations_load(config, dagent ? dagent->revocations : NULL);
    if (!revocations)
        error_set(error, "out of memory");
    return revocations;
}

static void discard(void *prepared) {
    revocations_free(prepared);
}

static bool stale(struct agent *agent) {
    return revocations_stale(((const struct dagent *)agent->state)->revocations);
}

static bool start(struct agent *agent, void *prepared, struct error *error) {
    struct dagent *dagent = agent->state = calloc(1, sizeof *dagent);
    if (!dagent)
        return error_set(error, "out of memory");
    dagent->agent = agent;
    dagent->table = table_new();
    relay_upgrade_init(&dagent->relays, agent->slots);
    replication_init(&dagent->replication, &agent->loop->scheduler, dagent->table, on_sessions_copied,
                     dagent);
    if ((!dagent->table && !error_set(error, "out of memory")) || !resources_load(agent->config, error) ||
        !(dagent->backends = backends_new(agent->loop, agent->config, error)) ||
        (!(dagent->health_checks = health_checks_new(agent->loop, dagent->backends)) &&
         !error_set(error, "out of memory")) ||
        !(dagent->access_log = access_log_open(agent->config, error))) {
        stop(agent);
        return false;
    }
    refresh(agent);
    dagent->revocations = prepared;
    table_use_slots(dagent->table, agent->slots);
    table_configure(dagent->table, agent->config->cluster.session_lease, agent->config->cluster.max_sessions);
    return true;
}

static bool can_reload(struct agent *agent, const struct config *config, struct error *error) {
    return access_log_check(config, error) && resources_load(config, error) &&
           backends_check(((struct dagent *)agent->state)->backends, config, error);
}

static bool reload(struct agent *agent, const struct config *config, void *prepared, struct error *error) {
    struct dagent *dagent = agent->state;
    if (!access_log_check(config, error) || !resources_load(config, error) ||
        !backends_reload(dagent->backends, config, error))
        return false;
    access_log_reopen(dagent->access_log, config);
    revocations_free(dagent->previous_revocations);
    dagent->previous_revocations = dagent->revocations;
    dagent->revocations = prepared;
    table_configure(dagent->table, config->cluster.session_lease, config->cluster.max_sessions);
    return true;
}

static void reopen_logs(struct agent *agent) {
    access_log_reopen(((struct dagent *)agent->state)->access_log, agent->config);
}

static void tick(struct agent *agent) {
    struct dagent *dagent = agent->state;
    dagent->peers_answered = !agent_awaits_members(agent);
    dagent->tls_successor = replication_successor_with(&dagent->replication, FEATURE_TLS_RELAYS);
    dagent->giving_sessions =
        agent->self.duty & DUTY_REPLACED &&
        replication_give_exclusive(&dagent->replication, node_name_hash(agent->self.name));
    agent->self.backends_down = backends_without_servers(dagent->backends);
    table_sweep(dagent->table, agent->loop->scheduler.now_ms);
    uint64_t now_ms = clock_monotonic_ms();
    relay_upgrade_expire(&dagent->relays, now_ms - MIN(now_ms, RELAY_UPGRADE_WAIT_MS));
}

static void worker_refresh(struct worker *worker) {
    struct worker_state *self = worker->state;
    struct worker_context *worker_context = &self->core->worker_context;
    self->core->duty = worker->agent->self.duty;
    worker_context->config = worker->config;
    worker_context->access_log = worker->config->cluster.access_log.text ? self->access_log : NULL;
    backend_worker_refresh(worker_context->backend_worker);
    worker_context->revocations =
        revocations_empty(self->dagent->revocations) ? NULL : self->dagent->revocations;
    if (worker_context->revocations)
        dagent_worker_cut_revoked(self->core);
}

static bool worker_start(struct worker *worker) {
    struct dagent *dagent = worker->agent->state;
    struct worker_state *self = calloc(1, sizeof *self);
    if (!self)
        return false;
    struct worker_context worker_context = { .scheduler = &worker->loop->scheduler,
                                             .backend_worker =
                                                 backend_worker_new(dagent->backends, worker->loop) };
    struct dagent_worker_hooks hooks = { recheck_others, copy_again,         copying, pass_relay,
                                         take_relay,     relay_upgrade_drop, self };
    self->worker = worker;
    self->dagent = dagent;
    self->access_log = access_log_writer_new(dagent->access_log, worker_context.scheduler);
    if (!worker_context.backend_worker || !self->access_log ||
        !(self->core = dagent_worker_new(&worker_context, dagent->table, &hooks))) {
        access_log_writer_free(self->access_log);
        backend_worker_free(worker_context.backend_worker);
        free(self);
        return false;
    }
    self->core->windows.total = backends_buffer_total(dagent->backends);
    worker->state = self;
    worker->links.context = self->core;
    worker_refresh(worker);
    return true;
}

static void worker_cut(struct worker *worker) {
    dagent_worker_cut_all(((struct worker_state *)worker->state)->core);
}

static void worker_stop(struct worker *worker) {
    struct worker_state *self = worker->state;
    struct backend_worker *backend_worker = self->core->worker_context.backend_worker;
    dagent_worker_free(self->core);
    backend_worker_free(backend_worker);
    access_log_writer_free(self->access_log);
    free(self);
}

static bool has_inherited(struct agent *agent) {
    return ((struct dagent *)agent->state)->replication.awaited == 0;
}

static bool can_serve(struct agent *agent) {
    struct dagent *dagent = agent->state;
    dagent->has_copied = dagent->has_copied || (agent->settled && dagent->replication.awaited == 0);
    return dagent->has_copied;
}

static uint32_t carrying(struct agent *agent) {
    struct dagent *dagent = agent->state;
    return dagent_worker_streams_total() + dagent->giving_sessions + dagent->relays.count +
           backends_delivering(dagent->backends);
}

static void describe(struct agent *agent, json_t *status) {
    struct dagent *dagent = agent->state;
    json_object_set_new(status, "sessions", json_integer(table_count(dagent->table)));
    json_object_set_new(status, "attached", json_integer(dagent_worker_streams_total()));
    json_object_set_new(status, "requests", json_integer(metrics_total("cssl_requests_total")));
    json_object_set_new(status, "backends", backends_describe(dagent->backends));
    json_object_set_new(status, "drained_servers", backends_describe_drained(dagent->backends));
    json_object_set_new(status, "traffic", traffic_describe());
}

static void warn(struct agent *agent, struct warnings *warnings) {
    struct dagent *dagent = agent->state;
    revocations_warn(dagent->revocations, warnings);
    backends_warn(dagent->backends, warnings);
    /* Before its first copy it is unready, which is a warning of its own. */
    if (dagent->has_copied && (agent_awaits_members(agent) || dagent->replication.awaited > 0))
        warnings_add(warnings, WARNING_COPYING_SESSIONS, "stop no DAgent until this has ended",
                     "waits for the sessions of another DAgent, and could not take over its connections yet");
}

static bool render_metrics(struct agent *agent, struct buffer *out) {
    return backends_render_metrics(((struct dagent *)agent->state)->backends, out) &&
           traffic_render_metrics(out);
}

int main(int argc, char **argv) {
    static const struct agent_role role = {
        .role = ROLE_DAGENT,
        .control_dials = DAGENTS,
        .worker_links = &dagent_worker_channels,
        .control_links = &replication_channels,
        .prepare = prepare,
        .discard = discard,
        .stale = stale,
        .start = start,
        .can_reload = can_reload,
        .reload = reload,
        .reopen_logs = reopen_logs,
        .tick = tick,
        .refresh = refresh,
        .stop = stop,
        .worker_start = worker_start,
        .worker_refresh = worker_refresh,
        .worker_cut = worker_cut,
        .worker_stop = worker_stop,
        .can_serve = can_serve,
        .carrying = carrying,
        .describe = describe,
        .warn = warn,
        .render_metrics = render_metrics,
        .on_upgrade_message = on_upgrade_message,
        .has_inherited = has_inherited,
        .restore = restore,
    };
    return agent_main(&role, argc, argv);
}
