/* cssl-gagent: owns the clients' sockets, and guides each record to the agent that can read it. */
#include <openssl/rand.h>
#include <stdlib.h>

#include "common/base/metrics.h"
#include "gagent/admission.h"
#include "gagent/gagent.h"
#include "gagent/link_upgrade.h"
#include "gagent/plain_client.h"

static struct dispatcher *dispatcher_of(const struct worker *worker) {
    return ((struct gagent_worker *)worker->state)->dispatcher;
}

static void *prepare(struct agent *agent, const struct config *config, struct error *error) {
    for (enum role role = ROLE_HAGENT; role <= ROLE_DAGENT; role++) {
        if (config->cluster.members[role].count == 0) {
            error_set(error, "%s: [cluster] lists no %ss; add `%ss = HOST:%u`", config->path, role_name(role),
                      role_name(role), role_default_port(role));
            return NULL;
        }
    }
    for (size_t i = 0; i < config->warnings.count; i++) { /* one role is enough to log them */
        const struct config_text *warning = &config->warnings.items[i];
        log_warning("%s:%u: %s", warning->place.file, warning->place.line, warning->text);
    }
    return listeners_plan(config, agent->self.workers, error);
}

static void discard(void *prepared) {
    listeners_free(prepared);
}

static void set_acceptors(struct worker *worker, void *listeners) {
    acceptors_set(worker->state, listeners);
}

static void configure_admission(struct agent *agent, const struct config *config) {
    enum { OWN_DESCRIPTORS = 24, OWN_PER_WORKER = 4, PER_LINK = 2 /* with its ring or its bulk link */ };
    struct gagent *gagent = agent->state;
    admission_configure(gagent->admission, &config->cluster,
                        OWN_DESCRIPTORS + agent->self.workers * (OWN_PER_WORKER + gagent->listeners->count) +
                            PER_LINK * (size_t)agent->self.links_wanted);
}

static bool can_reload(struct agent *agent, const struct config *config, struct error *error) {
    const struct listeners *old = ((struct gagent *)agent->state)->listeners;
    struct listeners *trial = listeners_plan(config, agent->self.workers, error);
    bool bound = trial && listeners_bind(trial, old, error);
    listeners_unshare(trial, old);
    listeners_free(trial);
    return bound;
}

static bool reload(struct agent *agent, const struct config *config, void *prepared, struct error *error) {
    struct gagent *gagent = agent->state;
    struct listeners *old = gagent->listeners, *fresh = prepared;
    if (!listeners_bind(fresh, old, error) || (gagent->accepting && !listeners_listen(fresh, error))) {
        listeners_unshare(fresh, old);
        return false;
    }
    gagent->listeners = fresh;
    configure_admission(agent, config);
    agent_each_worker(agent, set_acceptors, gagent->accepting ? fresh : NULL);
    listeners_unshare(old, fresh);
    listeners_free(old);
    return true;
}

static void stop(struct agent *agent) {
    struct gagent *gagent = agent->state;
    listeners_free(gagent->listeners);
    admission_free(gagent->admission);
    status_page_free(&gagent->status_page);
    old_supervisor_stop(&gagent->old_supervisor);
    free(gagent);
}

static bool start(struct agent *agent, void *prepared, struct error *error) {
    struct gagent *gagent = agent->state = calloc(1, sizeof *gagent);
    if (!gagent)
        return error_set(error, "out of memory");
    gagent->limits = SHARED_LIMITS_INIT;
    gagent->has_served = agent->succeeds;
    for (struct revoked_node node; ledger_revoked_node(agent->ledger, gagent->revocations_known, &node);)
        gagent->revocations_known++;
    if (!old_supervisor_start(&gagent->old_supervisor, agent, error)) {
        stop(agent);
        return false;
    }
    gagent->admission = admission_new();
    if (gagent->admission ? reload(agent, agent->config, prepared, error) : error_set(error, "out of memory"))
        return true;
    stop(agent);
    return false;
}

static bool can_serve(struct agent *agent) {
    for (unsigned i = 0; i < agent->self.workers; i++)
        if (!dispatcher_of(agent->workers[i])->can_serve)
            return false;
    return true;
}

static void update_accepting(struct agent *agent) {
    struct gagent *gagent = agent->state;
    /* After a crash, clients wait in the listening sockets until they can be served, or told that they
     * cannot. */
    gagent->has_served =
        gagent->has_served ||
        (agent->crashed_instance != 0 ? agent->ready || can_serve(agent) : agent->ready && can_serve(agent));
    bool wanted = gagent->has_served && !(agent->self.duty & DUTY_DRAINING);
    struct error error;
    if (wanted && !gagent->accepting && !listeners_listen(gagent->listeners, &error)) {
        log_error("%s", error.text);
        return;
    }
    if (wanted != gagent->accepting)
        agent_each_worker(agent, set_acceptors, wanted ? gagent->listeners : NULL);
    if (agent->stopping) { /* closed rather than shut, so that a socket from systemd goes on queueing */
        listeners_free(gagent->listeners);
        gagent->listeners = NULL;
    } else if (gagent->accepting && !wanted) {
        listeners_refuse(gagent->listeners);
    }
    gagent->accepting = wanted;
}

static void tick(struct agent *agent) {
    struct gagent *gagent = agent->state;
    if (gagent->listeners) /* links come and go with the peers and their workers */
        configure_admission(agent, agent->config);
    if (agent->successor_is_0_1_0) /* it has not taken over, or this process would have ended */
        agent_each_worker(agent, client_sockets_keep, NULL);
    agent->successor_is_0_1_0 = false;
    update_accepting(agent);
    auto_role_tick(&gagent->auto_role, agent);
    status_page_tick(agent);
    old_supervisor_tick(&gagent->old_supervisor);
}

static void revoke_in_worker(struct worker *worker, void *context) {
    const struct revoked_node *node = context;
    if (!node->shared)
        dispatcher_revoke(dispatcher_of(worker), node->name_hash, node->roles);
    else if (node->roles & DAGENTS) /* its holder could have copied any session */
        dispatcher_cut_all(dispatcher_of(worker), "a shared credential of the DAgents is revoked");
}

static void refresh(struct agent *agent) {
    struct gagent *gagent = agent->state;
    for (struct revoked_node node; ledger_revoked_node(agent->ledger, gagent->revocations_known, &node);
         gagent->revocations_known++)
        agent_each_worker(agent, revoke_in_worker, &node);
    update_accepting(agent);
}

static struct dispatcher_settings settings_of(const struct worker *worker) {
    const struct config_cluster *cluster = &worker->config->cluster;
    const struct link_self *self = &worker->agent->self;
    return (struct dispatcher_settings){
        .balance = cluster->balance,
        .session_lease = cluster->session_lease,
        .handshake_rate = cluster->max_handshake_rate,
        .buffered_max = cluster->max_buffered,
        .draining = (self->duty & DUTY_DRAINING) != 0,
    };
}

static bool worker_start(struct worker *worker) {
    struct gagent_worker *self = calloc(1, sizeof *self);
    struct dispatcher_settings settings = settings_of(worker);
    uint64_t first_number;
    if (!self || RAND_bytes((uint8_t *)&first_number, sizeof first_number) != 1 ||
        !(self->dispatcher = dispatcher_new(&worker->loop->scheduler, &settings, first_number))) {
        free(self);
        return false;
    }
    if (!deferred_reads_init(&self->deferred_reads, worker->loop, self->dispatcher, acceptors_defer)) {
        dispatcher_free(self->dispatcher);
        free(self);
        return false;
    }
    self->worker = worker;
    struct gagent *gagent = worker->agent->state;
    self->admission = gagent->admission;
    self->dispatcher->slots = worker->agent->slots;
    dispatcher_share_limits(self->dispatcher, &gagent->limits);
    list_init(&self->acceptors);
    list_init(&self->plain_clients);
    worker->state = self;
    worker->links.context = self->dispatcher;
    return true;
}

static void worker_refresh(struct worker *worker) {
    dispatcher_of(worker)->settings = settings_of(worker);
}

static void worker_cut(struct worker *worker) {
    dispatcher_cut_all(dispatcher_of(worker), "the drain's time is up");
    plain_clients_close(worker->state);
}

static void worker_stop(struct worker *worker) {
    acceptors_set(worker->state, NULL);
    plain_clients_close(worker->state);
    dispatcher_free(dispatcher_of(worker));
    deferred_reads_free(&((struct gagent_worker *)worker->state)->deferred_reads);
    free(worker->state);
}

static uint32_t carrying(struct agent *agent) {
    return admission_count(((struct gagent *)agent->state)->admission);
}

static void describe(struct agent *agent, json_t *status) {
    static const struct {
        const char *key, *metric, *label;
    } figures[] = {
        { "accepted", "cssl_connections_accepted_total", "" },
        { "moves", "cssl_moves_total", "" },
        { "failovers", "cssl_failovers_total", "" },
        { "failovers_saved", "cssl_failovers_total", "outcome=\"resumed\"" },
        { "failovers_lost", "cssl_failovers_total", "outcome=\"reset\"" },
    };
    json_object_set_new(status, "connections", json_integer(carrying(agent)));
    for (size_t i = 0; i < ARRAY_LEN(figures); i++)
        json_object_set_new(status, figures[i].key,
                            json_integer(metrics_total_with(figures[i].metric, figures[i].label)));
}

static bool worker_pass(struct worker *worker, int socket_fd) {
    return link_upgrade_pass(worker, socket_fd) && upgrade_pass_flows(worker, socket_fd) &&
           plain_clients_pass(worker->state, socket_fd);
}

static bool worker_adopt(struct worker *worker, struct upgrade_message *received) {
    if (received->type == MSG_UPGRADE_PLAIN)
        return plain_client_adopt(worker->state, received);
    return link_upgrade_wants(received) ? link_upgrade_adopt(worker, received)
                                        : upgrade_adopt_flow(worker, received);
}

int main(int argc, char **argv) {
    static const struct agent_role role = {
        .role = ROLE_GAGENT,
        .workers_dial = HAGENTS | DAGENTS,
        .control_dials = AGENTS,
        .worker_links = &dispatcher_channels,
        .control_links = &status_page_links,
        .prepare = prepare,
        .discard = discard,
        .start = start,
        .can_reload = can_reload,
        .reload = reload,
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
        .serve_page = status_page_serve,
        .worker_pass = worker_pass,
        .worker_adopt = worker_adopt,
        .restore = restore_flow,
    };
    return agent_main(&role, argc, argv);
}
