/* The keys of [backend NAME], and the checks that span several of them. */
#include <stdlib.h>
#include <strings.h>

#include "common/config/key_table.h"
#include "common/config/text_file.h"
#include "common/config/validate.h"

/* clang-format off */
#define SECTION struct config_backend
static const struct config_key keys[] = {
    NAMED("server", servers, SERVERS, NULL, RANGE(1, 1000),
          "The servers, each perhaps with `backup` or `drain`. A DNS name stands for all its addresses. Required."),
    KEY(balance, CHOICE, "round_robin",
        CHOICES({ "round_robin", SERVERS_ROUND_ROBIN }, { "least_connections", SERVERS_LEAST_CONNECTIONS },
                { "source", SERVERS_SOURCE }, { "cookie", SERVERS_COOKIE }, { "roundrobin", SERVERS_ROUND_ROBIN },
                { "leastconn", SERVERS_LEAST_CONNECTIONS }, { "least_conn", SERVERS_LEAST_CONNECTIONS }),
        "How a server is picked."),
    KEY(cookie_name, TEXT, NULL, PLAIN, "The cookie of `balance = cookie`. Unset: `cssl_` and the backend's name."),
    KEY(cookie_secret, TEXT, NULL, PLAIN, "Keeps clients from testing guessed addresses against that cookie."),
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
    KEY(error_page, PATH, NULL, PLAIN, "An HTML file of up to 1 MiB, sent in place of our own 502, 503 and 504 pages."),
    KEY(continue_downloads, SWITCH, "yes", PLAIN, "Let another DAgent ask for the rest of a half-sent download."),
    KEY(connect_retries, COUNT, "2", RANGE(0, 16), "More servers to try after a connect fails."),
    KEY(tcp_keepalive, DURATION, "0", RANGE(0, SECONDS(32767)), "How long a connection is silent before TCP probes it. 0: never."),
    KEY(max_connections, COUNT, "0", RANGE(0, 100000000), "Connections or HTTP/2 streams per server and DAgent. 0: no limit."),
    KEY(max_queue, COUNT, "1,024", RANGE(0, 1000000), "Requests per DAgent that may wait for a server below that limit."),
    KEY(queue_timeout, DURATION, "30s", TIMEOUT, "How long each may wait."),
    KEY(max_idle, COUNT, "256", RANGE(0, 1000000), "Pooled connections per server and worker."),
    KEY(pool_timeout, DURATION, "30s", TIMEOUT, "How long a pooled connection may stay unused."),
    KEY(check, CHOICE, "none",
        CHOICES({ "none", CHECK_NONE }, { "tcp", CHECK_TCP }, { "http", CHECK_HTTP }, { "grpc", CHECK_GRPC },
                { "no", CHECK_NONE }, { "off", CHECK_NONE }),
        "The active health check."),
    KEY(check_path, TEXT, "/", PLAIN, "What an HTTP check requests."),
    KEY(check_host, TEXT, NULL, PLAIN, "The Host header of an HTTP check. Unset: the server's name."),
    KEY(check_status, WORDS, NULL, PLAIN, "The statuses that pass, as in `204, 3xx, 401-403`. Unset: `2xx, 3xx`."),
    KEY(check_service, TEXT, NULL, PLAIN, "The service that a gRPC check asks about. Unset: the whole server."),
    KEY(check_interval, DURATION, "2s", INTERVAL, "The time between checks."),
    KEY(check_timeout, DURATION, "2s", TIMEOUT, "How long one check may take."),
    KEY(check_rise, COUNT, "2", RANGE(1, 1000), "Good checks in a row that bring a server back."),
    KEY(check_fall, COUNT, "3", RANGE(1, 1000), "Bad checks in a row that take a server out."),
    KEY(eject_after, COUNT, "3", RANGE(0, 1000000), "Failures in a row that eject a server. 0: never."),
    KEY(eject_for, DURATION, "10s", TIMEOUT, "How long a server stays ejected."),
    KEY(tls, SWITCH, "no", PLAIN, "Speak TLS to the servers, and verify them."),
    KEY(tls_ca, PATH, NULL, PLAIN, "The CAs that issue the servers' certificates. Unset: the system's."),
    KEY(tls_name, TEXT, NULL, PLAIN, "The name to send and verify. Unset: the server's name or address."),
    KEY(tls_certificate, PATH, NULL, PLAIN, "A client certificate to show the servers, with its chain, in PEM."),
    KEY(tls_key, PATH, NULL, PLAIN, "Its key. Unset: it is in the same file."),
    KEY(require_close_notify, SWITCH, "yes", PLAIN, "Under TLS, a server's FIN without close_notify counts as a cut."),
};
/* clang-format on */

/* The three digits at the front of `text`, or 0. */
static unsigned status_at(const char *text) {
    return strspn(text, "0123456789") == 3 ? (unsigned)strtoul(text, NULL, 10) : 0;
}

/* Reads 204, 2xx or 200-299. */
static bool status_set_add(struct status_set *set, const char *text) {
    unsigned first = status_at(text), last = first;
    if (strlen(text) == 3 && strcasecmp(text + 1, "xx") == 0) {
        first = (uint8_t)(text[0] - '0') * 100U;
        last = first + 99;
    } else if (strlen(text) == 7 && text[3] == '-') {
        last = status_at(text + 4);
    } else if (strlen(text) != 3) {
        return false;
    }
    if (first < 200 || first > last || last > STATUS_MAX)
        return false;
    for (unsigned status = first; status <= last; status++)
        set->bits[status / 64] |= UINT64_C(1) << status % 64;
    return true;
}

static bool check_health_keys(const struct parse_state *state, const struct parsed_section *section,
                              struct config_backend *backend) {
    if (backend->check == CHECK_GRPC && backend->protocol != BACKEND_HTTP2)
        return validate_refuse(state, key_place(section, "check"), "gRPC runs on HTTP/2; add protocol = h2");
    if (backend->check_status.count == 0)
        status_set_add(&backend->healthy_statuses, "200-399");
    for (size_t i = 0; i < backend->check_status.count; i++) {
        const struct config_text *item = &backend->check_status.items[i];
        if (!status_set_add(&backend->healthy_statuses, item->text))
            return validate_refuse(state, item->place,
                                   "\"%s\" is not a status from 200 to 599; write 204, 2xx or 200-299",
                                   item->text);
    }
    return true;
}

static bool check_cookie_name(const struct parse_state *state, struct config_text name) {
    static const char token[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
    if (!name.text || (name.text[strspn(name.text, token)] == '\0' && strlen(name.text) <= COOKIE_NAME_MAX))
        return true;
    return validate_refuse(state, name.place, "write cookie_name with up to %d letters, digits and -_.",
                           COOKIE_NAME_MAX);
}

/* Refuses a key that has no effect without another. */
static bool check_companions(const struct parse_state *state, const struct parsed_section *section,
                             const struct config_backend *backend) {
    bool tls = key_written(section, "tls"), check = key_written(section, "check");
    const struct {
        const char *key;
        bool has_companion;
        const char *companion;
    } rows[] = {
        { "tls_ca", tls, "tls = yes" },
        { "tls_name", tls, "tls = yes" },
        { "tls_certificate", tls, "tls = yes" },
        { "tls_key", backend->tls_certificate.text, "tls_certificate" },
        { "require_close_notify", tls, "tls = yes, or move it to the listener" },
        { "check_path", check, "check = http" },
        { "check_host", check, "check = http" },
        { "check_status", check, "check = http" },
        { "check_service", check, "check = grpc" },
        { "cookie_name", backend->balance == SERVERS_COOKIE, "balance = cookie" },
        { "cookie_secret", backend->balance == SERVERS_COOKIE, "balance = cookie" },
        { "max_queue", key_written(section, "max_connections"), "max_connections" },
        { "queue_timeout", key_written(section, "max_connections"), "max_connections" },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        if (!rows[i].has_companion && key_written(section, rows[i].key))
            return validate_refuse(state, key_place(section, rows[i].key),
                                   "%s does nothing by itself; add %s", rows[i].key, rows[i].companion);
    }
    return true;
}

static bool check_backend(struct parse_state *state, const struct parsed_section *section) {
    struct config_backend *backend = &state->config->backends[section->number];
    if (backend->servers.count == 0)
        return validate_refuse(state, section->place, "[backend %s] has no server; add server = HOST:PORT",
                               section->name);
    if (backend->check_path.text[0] != '/')
        return validate_refuse(state, backend->check_path.place,
                               "check_path must start with /, as in /healthz");
    if (!check_companions(state, section, backend) || !check_health_keys(state, section, backend) ||
        !check_cookie_name(state, backend->cookie_name))
        return false;
    return validate_unique_addresses(state, &(struct name_index){ 0 }, &backend->servers);
}

bool config_read_error_page(const struct config_backend *backend, struct buffer *page, struct error *error) {
    const struct config_text *path = &backend->error_page;
    if (!path->text)
        return true;
    if (text_file_read(path->text, MIB, page, error) &&
        (buffer_len(page) > 0 ||
         error_set(error, "%s is empty; write the page, or remove the key", path->text)))
        return true;
    error_prefix(error, "error_page: ");
    return config_error_at(path->place, error);
}

const struct config_section backend_section = { "backend", keys, ARRAY_LEN(keys), check_backend };
