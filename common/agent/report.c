#include "common/agent/report.h"

#include <unistd.h>

#include "common/admin/json_frame.h"
#include "common/agent/runtime.h"
#include "common/base/clock.h"
#include "common/base/metrics.h"

/* Peers dial again within a few seconds, so an agent that is revoked hears it again within this time. */
enum { REFUSAL_COUNTS_FOR_MS = 10000 };

static const char *duty_name(unsigned duty) {
    if (duty & DUTY_REPLACED)
        return "replaced";
    if (duty & DUTY_DRAINING)
        return "draining";
    return duty & DUTY_STANDBY ? "standby" : "active";
}

/* Peers cut off a revoked agent before they pass on the ledger, so it mostly learns this from their refusals.
 */
static bool is_revoked(const struct agent *agent) {
    uint64_t refused_ms = agent->self.refused_as_revoked_ms;
    return ledger_revokes(agent->ledger, credential_certified(agent->credential)) ||
           (refused_ms != 0 && clock_monotonic_ms() - refused_ms < REFUSAL_COUNTS_FOR_MS);
}

const char *report_health_problem(struct agent *agent) {
    if (is_revoked(agent))
        return "revoked\n";
    if (credential_certified(agent->credential)->expires < time(NULL))
        return "its credential has expired\n";
    if (agent->self.duty & DUTY_DRAINING)
        return "draining\n";
    return agent->role->can_serve(agent) ? NULL : "cannot serve\n";
}

static json_t *load_of(unsigned busy_permille) {
    return json_real(busy_permille / 1000.0);
}

static void describe_peer(struct channel *channel, void *peers) {
    const struct peer *peer = &channel->peer;
    if (peer->role == ROLE_OPERATOR || peer->upgrade_peer || !channel->dialled)
        return;
    const char *health = peer->suspect ? "suspect" : peer->duty & DUTY_UNREADY ? "unready" : "ok";
    json_array_append_new(
        peers, json_pack("{ss ss ss? ss ss so sI}", "name", peer->name, "role", role_name(peer->role),
                         "address", address_format(link_address(link_of(channel))).text, "health", health,
                         "duty", duty_name(peer->duty), "load", load_of(peer->busy_permille), "carrying",
                         (json_int_t)peer->carrying));
}

static void describe_down(const struct member_down *member, void *peers) {
    json_array_append_new(peers,
                          json_pack("{ss* ss ss? ss so}", "name", member->name[0] ? member->name : NULL,
                                    "role", role_name(member->role), "address", member->address.text,
                                    "health", "unreachable", "error", json_frame_text(member->why)));
}

json_t *report_peers(struct agent *agent) {
    json_t *peers = json_array();
    members_each_down(runtime_of(agent), describe_down, peers);
    link_host_each(&agent->control, describe_peer, peers);
    return peers;
}

static void warn_of_down(const struct member_down *member, void *warnings) {
    warnings_add(warnings, WARNING_PEER_UNREACHABLE,
                 "start that agent, or check the firewall between the two", "no link to the %s at %s: %s",
                 role_name(member->role), member->address.text, member->why);
}

static void warn_of_pair(const struct member_down *member, void *warnings) {
    warnings_add(warnings, WARNING_PAIR_BROKEN, "start that agent, or check the firewall between the two",
                 "cannot reach %s %s%sat %s, which gets none of its sessions: %s", role_name(member->role),
                 member->name, member->name[0] ? " " : "", member->address.text, member->why);
}

/* An HAgent's control thread has no links to DAgents, so only a worker knows. */
static void warn_of_pairs(struct worker *worker, void *warnings) {
    if (worker->index == 0)
        mesh_each_down(&thread_of(worker)->mesh, warn_of_pair, warnings);
}

/* Each worker dials by itself, so its link may come up well after the control thread's. One worker's faults
 * are enough to say so, and those of the others would repeat them. */
static void warn_of_worker_links(struct worker *worker, void *context) {
    struct warnings *warnings = context;
    if (warnings->counts[WARNING_PEER_UNREACHABLE] == 0)
        mesh_each_down(&thread_of(worker)->mesh, warn_of_down, warnings);
}

static void gather_warnings(struct agent *agent, struct warnings *warnings) {
    if (is_revoked(agent))
        warnings_add(warnings, WARNING_REVOKED,
                     "give it a new one from `cssl issue` and restart it, or stop it",
                     "its credential is revoked");
    reload_warn(runtime_of(agent), warnings);
    keeper_policy_warn(runtime_of(agent), warnings);
    members_warn(runtime_of(agent), warnings);
    members_each_down(runtime_of(agent), warn_of_down, warnings);
    if (agent->role->workers_dial & ~agent->role->control_dials)
        agent_each_worker(agent, warn_of_pairs, warnings);
    else if (agent->role->workers_dial && metrics_total("cssl_links_down") > 0)
        agent_each_worker(agent, warn_of_worker_links, warnings);
    if (agent->role->warn)
        agent->role->warn(agent, warnings);
}

json_t *report_status(struct agent *agent, enum audience audience) {
    struct warnings warnings = { .audience = audience, .list = json_array() };
    gather_warnings(agent, &warnings);
    const struct certified *certified = credential_certified(agent->credential);
    /* clang-format off */
    json_t *status = json_pack("{ss ss si ss ss ss ss so sI si sI s{sb sI sI} sI sb ss so so}",
        "name", agent->self.name,
        "role", role_name(agent->self.role),
        "pid", (int)getpid(),
        "version", CSSL_VERSION,
        "health", agent->role->can_serve(agent) ? "ok" : "unready",
        "duty", duty_name(agent->self.duty),
        "node_role", node_role_name(ledger_node_role(agent->ledger, agent->self.name)),
        "load", load_of(agent->self.busy_permille),
        "carrying", (json_int_t)agent->role->carrying(agent),
        "workers", (int)agent->self.workers,
        "uptime", (json_int_t)((clock_monotonic_ms() - agent->started_ms) / 1000),
        "credential", "shared", !certified->node[0], "expires", (json_int_t)certified->expires,
            "ca", (json_int_t)certified->issuer,
        "ticket_epoch", (json_int_t)ledger_ticket_epoch(agent->ledger),
        "ledger_saved", ledger_saved(agent->ledger),
        "config_digest", agent->config->digest,
        "peers", report_peers(agent),
        "warnings", warnings_finish(&warnings));
    /* clang-format on */
    if (!status)
        return NULL;
    const struct keeper *keeper = &runtime_of(agent)->keeper;
    json_object_set_new(status, "keeper", keeper_is_alive(keeper) ? json_integer(keeper->pid) : json_null());
    json_object_set_new(status, "crashes", json_integer((json_int_t)keeper->crashes));
    agent->role->describe(agent, status);
    return status;
}

static bool render_gauge(struct buffer *out, const char *name, const char *help, double value) {
    return metrics_render_heading(out, METRIC_GAUGE, name, help) &&
           buffer_printf(out, "%s %.15g\n", name, value);
}

static void count_peer(struct channel *channel, void *context) {
    unsigned *counts = context;
    counts[channel->peer.role] += channel->dialled && !channel->peer.upgrade_peer && !channel->peer.suspect &&
                                  !(channel->peer.duty & DUTY_REPLACED);
}

static bool render_peers(const struct agent *agent, struct buffer *out) {
    unsigned counts[ROLE_COUNT] = { 0 };
    link_host_each(&agent->control, count_peer, counts);
    bool ok = metrics_render_heading(out, METRIC_GAUGE, "cssl_peers", "Other agents that answer this one.");
    for (enum role role = 0; ok && role < ROLE_OPERATOR; role++)
        if (role_in(role, agent->role->control_dials))
            ok = buffer_printf(out, "cssl_peers{role=\"%s\"} %u\n", role_name(role), counts[role]);
    return ok;
}

bool report_metrics(struct agent *agent, struct buffer *out) {
    const struct link_self *self = &agent->self;
    struct warnings warnings = { 0 };
    gather_warnings(agent, &warnings);
    return metrics_render_heading(out, METRIC_GAUGE, "cssl_agent_info", "Who this agent is; always 1.") &&
           buffer_printf(out, "cssl_agent_info{name=\"%s\",role=\"%s\",version=\"%s\"} 1\n", self->name,
                         role_name(self->role), CSSL_VERSION) &&
           metrics_render_heading(out, METRIC_GAUGE, "cssl_config_info",
                                  "Which config it runs on; always 1.") &&
           buffer_printf(out, "cssl_config_info{digest=\"%s\"} 1\n", agent->config->digest) &&
           render_gauge(out, "cssl_agent_ready", "1 if it can serve.", agent->role->can_serve(agent)) &&
           render_gauge(out, "cssl_agent_draining", "1 while it is drained or stopping.",
                        (self->duty & DUTY_DRAINING) != 0) &&
           render_gauge(out, "cssl_agent_standby", "1 while its node plays the other role.",
                        (self->duty & DUTY_STANDBY) != 0) &&
           render_gauge(out, "cssl_agent_load_ratio", "Its use of the CPU that its workers could have.",
                        self->busy_permille / 1000.0) &&
           render_gauge(out, "cssl_agent_carrying", "Connections or handshakes that a drain would wait for.",
                        agent->role->carrying(agent)) &&
           render_gauge(out, "cssl_credential_expiry_timestamp_seconds",
                        "When its cluster credential expires.",
                        (double)credential_certified(agent->credential)->expires) &&
           render_gauge(out, "cssl_ledger_saved", "1 if every decree that it knows is on its disk.",
                        ledger_saved(agent->ledger)) &&
           render_peers(agent, out) && warnings_render_metric(&warnings, out) && metrics_render(out) &&
           (!agent->role->render_metrics || agent->role->render_metrics(agent, out));
}
