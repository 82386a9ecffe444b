/* The servers' health and load, for `cssl status` and for Prometheus. */
#include "common/base/metrics.h"
#include "dagent/backend/internal.h"

enum figure { FIGURE_UP, FIGURE_ACTIVE, FIGURE_CONNECTIONS, FIGURE_FAILURES, FIGURE_EJECTIONS, FIGURE_COUNT };

static const struct {
    enum metric_kind kind;
    const char *name, *help;
} figures[FIGURE_COUNT] = {
    [FIGURE_UP] = { METRIC_GAUGE, "cssl_backend_server_up", "1 if the server is neither down nor ejected." },
    [FIGURE_ACTIVE] = { METRIC_GAUGE, "cssl_backend_server_active_connections",
                        "Connections to the server that are in use." },
    [FIGURE_CONNECTIONS] = { METRIC_COUNTER, "cssl_backend_server_connections_total",
                             "Connections made to the server, without checks." },
    [FIGURE_FAILURES] = { METRIC_COUNTER, "cssl_backend_server_failures_total",
                          "Connects and requests that the server failed." },
    [FIGURE_EJECTIONS] = { METRIC_COUNTER, "cssl_backend_server_ejections_total",
                           "Times that the server was ejected for its failures." },
};

static uint64_t figure_of(const struct server *server, enum figure figure) {
    const uint64_t values[FIGURE_COUNT] = {
        [FIGURE_UP] = !server->down && !server_ejected(server),
        [FIGURE_ACTIVE] = server->active,
        [FIGURE_CONNECTIONS] = server->connections,
        [FIGURE_FAILURES] = server->failures,
        [FIGURE_EJECTIONS] = server->ejections,
    };
    return values[figure];
}

static bool render_servers(const struct server_set *set, const struct pool *pool, enum figure figure,
                           struct buffer *out) {
    for (size_t i = pool->first; i < pool->first + pool->count; i++) {
        const struct server *server = set->members[i].server;
        if (!buffer_printf(out, "%s{backend=\"", figures[figure].name) ||
            !metrics_render_label(out, pool->backend->name) || !buffer_printf(out, "\",server=\"") ||
            !metrics_render_label(out, server->name) ||
            !buffer_printf(out, "\"} %" PRIu64 "\n", figure_of(server, figure)))
            return false;
    }
    return true;
}

/* Unlike the servers' own series, this one is still there when DNS leaves a backend with none. */
static bool render_servers_up(const struct server_set *set, const struct pool *pool, struct buffer *out) {
    uint64_t up = 0;
    for (size_t i = pool->first; i < pool->first + pool->count; i++)
        up += figure_of(set->members[i].server, FIGURE_UP);
    return buffer_printf(out, "cssl_backend_servers_up{backend=\"") &&
           metrics_render_label(out, pool->backend->name) && buffer_printf(out, "\"} %" PRIu64 "\n", up);
}

bool backends_render_metrics(const struct backends *backends, struct buffer *out) {
    const struct server_set *set = backends->set;
    bool good = metrics_render_heading(out, METRIC_GAUGE, "cssl_backend_servers_up",
                                       "The backend's servers that are neither down nor ejected.");
    for (size_t i = 0; good && i < set->config->backend_count; i++)
        good = render_servers_up(set, &set->pools[i], out);
    for (enum figure figure = 0; good && figure < FIGURE_COUNT; figure++) {
        good = metrics_render_heading(out, figures[figure].kind, figures[figure].name, figures[figure].help);
        for (size_t i = 0; good && i < set->config->backend_count; i++)
            good = render_servers(set, &set->pools[i], figure, out);
    }
    return good;
}

static json_t *describe_member(const struct pool_server *member) {
    const struct server *server = member->server;
    const char *state = server->down ? "down" : server_ejected(server) ? "ejected" : "up";
    return json_pack("{ss ss sI sI sI sI}", "address", server->name, "state", state, "weight",
                     (json_int_t)member->weight, "active", (json_int_t)server->active, "connections",
                     (json_int_t)server->connections, "failures", (json_int_t)server->failures);
}

json_t *backends_describe(const struct backends *backends) {
    const struct server_set *set = backends->set;
    json_t *pools = json_array();
    for (const struct pool *pool = set->pools; pool < set->pools + set->config->backend_count; pool++) {
        json_t *servers = json_array();
        for (size_t i = pool->first; i < pool->first + pool->count; i++)
            json_array_append_new(servers, describe_member(&set->members[i]));
        json_array_append_new(pools, json_pack("{ss so}", "name", pool->backend->name, "servers", servers));
    }
    return pools;
}
