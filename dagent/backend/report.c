#include "dagent/backend/report.h"

#include "common/base/metrics.h"
#include "common/wire/channel.h"
#include "dagent/backend/context.h"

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
        [FIGURE_UP] = !server->down && !server_ejected(server) && !server_lacks_route(server),
        [FIGURE_ACTIVE] = server->active,
        [FIGURE_CONNECTIONS] = server->connections,
        [FIGURE_FAILURES] = server->failures,
        [FIGURE_EJECTIONS] = server->ejections,
    };
    return values[figure];
}

static bool render_servers(const struct pool *pool, enum figure figure, struct buffer *out) {
    for (size_t i = 0; i < pool->count; i++) {
        const struct server *server = pool->members[i].server;
        if (!buffer_printf(out, "%s{backend=\"", figures[figure].name) ||
            !metrics_render_label(out, pool->backend->name) || !buffer_printf(out, "\",server=\"") ||
            !metrics_render_label(out, server->name) ||
            !buffer_printf(out, "\"} %" PRIu64 "\n", figure_of(server, figure)))
            return false;
    }
    return true;
}

static uint64_t servers_up(const struct pool *pool) {
    uint64_t up = 0;
    for (size_t i = 0; i < pool->count; i++)
        up += pool_server_rank(&pool->members[i]) <= RANK_BACKUP;
    return up;
}

static uint64_t requests_queued(const struct pool *pool) {
    return wait_queue_length(pool->queue);
}

/* Unlike the servers' own series, these are still there when DNS leaves a backend with no server. */
static bool render_pools(const struct server_set *set, const char *name, const char *help,
                         uint64_t (*value)(const struct pool *), struct buffer *out) {
    bool good = metrics_render_heading(out, METRIC_GAUGE, name, help);
    for (const struct pool *pool = set->pools; good && pool < set->pools + set->pool_count; pool++)
        good = buffer_printf(out, "%s{backend=\"", name) && metrics_render_label(out, pool->backend->name) &&
               buffer_printf(out, "\"} %" PRIu64 "\n", value(pool));
    return good;
}

bool backends_render_metrics(const struct backends *backends, struct buffer *out) {
    const struct server_set *set = backends->set;
    bool good =
        render_pools(set, "cssl_backend_servers_up",
                     "The backend's servers that are neither down, ejected nor drained.", servers_up, out) &&
        render_pools(set, "cssl_backend_queued", "Requests that wait for a server below max_connections.",
                     requests_queued, out);
    for (enum figure figure = 0; good && figure < FIGURE_COUNT; figure++) {
        good = metrics_render_heading(out, figures[figure].kind, figures[figure].name, figures[figure].help);
        for (size_t i = 0; good && i < set->pool_count; i++)
            good = render_servers(&set->pools[i], figure, out);
    }
    return good;
}

static const char *state_of(const struct server *server) {
    return server->down ? "down" : figure_of(server, FIGURE_UP) ? "up" : "ejected";
}

static json_t *describe_server(const struct pool_server *member) {
    static const char *const roles[] = {
        [SERVER_PRIMARY] = "primary", [SERVER_BACKUP] = "backup", [SERVER_DRAIN] = "drain"
    };
    struct server *server = member->server;
    struct server_error error = server_last_error(server);
    return json_pack("{ss ss ss sb sI sI sI sI sI ss* so*}", "address", server->name, "state",
                     state_of(server), "role", roles[member->role], "drained", member->drained, "weight",
                     (json_int_t)member->weight, "active", (json_int_t)server->active, "connections",
                     (json_int_t)server->connections, "failures", (json_int_t)server->failures, "ejections",
                     (json_int_t)server->ejections, "host",
                     *server->host && !strstr(server->name, server->host) ? server->host : NULL, "last_error",
                     *error.text ? json_string(error.text) : NULL);
}

json_t *backends_describe(const struct backends *backends) {
    const struct server_set *set = backends->set;
    json_t *pools = json_array();
    for (const struct pool *pool = set->pools; pool < set->pools + set->pool_count; pool++) {
        json_t *servers = json_array();
        for (size_t i = 0; i < pool->count; i++)
            json_array_append_new(servers, describe_server(&pool->members[i]));
        json_array_append_new(pools,
                              json_pack("{ss sI sI sI so}", "name", pool->backend->name, "up",
                                        (json_int_t)servers_up(pool), "queued",
                                        (json_int_t)requests_queued(pool), "max_connections",
                                        (json_int_t)pool->backend->max_connections, "servers", servers));
    }
    return pools;
}

json_t *backends_describe_drained(const struct backends *backends) {
    json_t *servers = json_array();
    struct bytes rest = buffer_bytes(&backends->drained);
    for (; rest.len > 0; rest = bytes_after(rest, strlen((const char *)rest.at) + 1))
        json_array_append_new(servers, json_string((const char *)rest.at));
    return servers;
}

void backends_warn(const struct backends *backends, struct warnings *warnings) {
    const struct server_set *set = backends->set;
    for (const struct pool *pool = set->pools; pool < set->pools + set->pool_count; pool++) {
        const char *name = pool->backend->name;
        if (!pool->resolving && servers_up(pool) == 0)
            warnings_add(warnings, WARNING_BACKEND_DOWN,
                         "start or undrain its servers, and check the way to them",
                         "backend %s has no server up", name);
        for (const struct pool_server *member = pool->members; member < pool->members + pool->count;
             member++) {
            struct server *server = member->server;
            /* An address without a route is normal for a name with both families. */
            if ((server->down || server_ejected(server)) && !member->drained && member->role != SERVER_DRAIN)
                warnings_add(warnings, WARNING_SERVER_DOWN,
                             "start it, or take it out with `cssl drain --server`", "server %s/%s is %s: %s",
                             name, server->name, state_of(server), server_last_error(server).text);
        }
    }
    resolver_warn(backends->resolver, "server", warnings);
}

static bool has_server_to_try(const struct pool *pool) {
    for (size_t i = 0; i < pool->count; i++) {
        if (pool_server_rank(&pool->members[i]) != RANK_NEVER)
            return true;
    }
    return pool->resolving;
}

uint64_t backends_without_servers(struct backends *backends) {
    const struct server_set *set = backends->set;
    uint64_t version = set->generation + servers_health_version(); /* both only rise */
    if (version == backends->without_servers.version)
        return backends->without_servers.bits;
    uint64_t bits = 0;
    for (const struct pool *pool = set->pools; pool < set->pools + set->pool_count; pool++)
        bits |= has_server_to_try(pool) ? 0 : backend_bit(pool->backend->name);
    backends->without_servers.version = version;
    backends->without_servers.bits = bits;
    return bits;
}
