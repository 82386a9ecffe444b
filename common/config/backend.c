/* The keys of [backend NAME], and the checks that span several of them. */
#include "common/config/key_table.h"
#include "common/config/validate.h"

/* clang-format off */
#define SECTION struct config_backend
static const struct config_key keys[] = {
    NAMED("server", servers, SERVERS, NULL, RANGE(1, 1000),
          "The servers. A DNS name stands for all its addresses. Required."),
    KEY(balance, CHOICE, "round_robin",
        CHOICES({ "round_robin", SERVERS_ROUND_ROBIN }, { "least_connections", SERVERS_LEAST_CONNECTIONS },
                { "source", SERVERS_SOURCE }, { "roundrobin", SERVERS_ROUND_ROBIN },
                { "leastconn", SERVERS_LEAST_CONNECTIONS }, { "least_conn", SERVERS_LEAST_CONNECTIONS }),
        "How a server is picked."),
    KEY(protocol, CHOICE, "http/1.1",
        CHOICES({ "http/1.1", BACKEND_HTTP1 }, { "h2", BACKEND_HTTP2 }, { "http/2", BACKEND_HTTP2 },
                { "http2", BACKEND_HTTP2 }, { "h2c", BACKEND_HTTP2 }),
        "What the servers speak in http mode."),
    KEY(send_proxy, CHOICE, "no",
        CHOICES({ "no", SEND_PROXY_NO }, { "v1", SEND_PROXY_V1 }, { "v2", SEND_PROXY_V2 },
                { "off", SEND_PROXY_NO }, { "false", SEND_PROXY_NO }, { "none", SEND_PROXY_NO }),
        "The PROXY header that starts each connection in tcp mode."),
    KEY(connect_timeout, DURATION, "5s", TIMEOUT, "How long connecting to one server may take."),
    KEY(response_timeout, DURATION, "60s", TIMEOUT, "How long a server may take to send the head of its response."),
    KEY(connect_retries, COUNT, "2", RANGE(0, 16), "More servers to try after a connect fails."),
    KEY(max_idle, COUNT, "256", RANGE(0, 1000000), "Pooled connections per server and worker."),
    KEY(pool_timeout, DURATION, "30s", TIMEOUT, "How long a pooled connection may stay unused."),
    KEY(check, CHOICE, "none",
        CHOICES({ "none", CHECK_NONE }, { "tcp", CHECK_TCP }, { "http", CHECK_HTTP }, { "no", CHECK_NONE },
                { "off", CHECK_NONE }),
        "The active health check."),
    KEY(check_path, TEXT, "/", PLAIN, "What an HTTP check requests."),
    KEY(check_host, TEXT, NULL, PLAIN, "The Host header of an HTTP check. Unset: the server's name."),
    KEY(check_interval, DURATION, "2s", INTERVAL, "The time between checks."),
    KEY(check_timeout, DURATION, "2s", TIMEOUT, "How long one check may take."),
    KEY(check_rise, COUNT, "2", RANGE(1, 1000), "Good checks in a row that bring a server back."),
    KEY(check_fall, COUNT, "3", RANGE(1, 1000), "Bad checks in a row that take a server out."),
    KEY(eject_after, COUNT, "3", RANGE(0, 1000000), "Failures in a row that eject a server. 0: never."),
    KEY(eject_for, DURATION, "10s", TIMEOUT, "How long a server stays ejected."),
    KEY(tls, SWITCH, "no", PLAIN, "Speak TLS to the servers, and verify them."),
    KEY(tls_ca, PATH, NULL, PLAIN, "The CAs that issue the servers' certificates. Unset: the system's."),
    KEY(tls_name, TEXT, NULL, PLAIN, "The name to send and verify. Unset: the server's name or address."),
};
/* clang-format on */

static bool check_backend(struct parse_state *state, const struct parsed_section *section) {
    const struct config_backend *backend = &state->config->backends[section->number];
    if (backend->servers.count == 0)
        return validate_refuse(state, section->place, "[backend %s] has no server; add server = HOST:PORT",
                               section->name);
    if (backend->check_path.text[0] != '/')
        return validate_refuse(state, backend->check_path.place,
                               "check_path must start with /, as in /healthz");
    static const char *const tls_keys[] = { "tls_ca", "tls_name" }, *const check_keys[] = { "check_path",
                                                                                            "check_host" };
    for (size_t i = 0; i < 2; i++) {
        if (key_written(section, tls_keys[i]) && !key_written(section, "tls"))
            return validate_refuse(state, key_place(section, tls_keys[i]),
                                   "%s does nothing by itself; add tls = yes", tls_keys[i]);
        if (key_written(section, check_keys[i]) && !key_written(section, "check"))
            return validate_refuse(state, key_place(section, check_keys[i]),
                                   "%s does nothing by itself; add check = http", check_keys[i]);
    }
    return validate_unique_addresses(state, &(struct name_index){ 0 }, &backend->servers);
}

const struct config_section backend_section = { "backend", keys, ARRAY_LEN(keys), check_backend };
