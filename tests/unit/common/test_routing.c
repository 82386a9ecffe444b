#include "tests/unit/support/unit.h"

#include <stdio.h>

#include "common/config/routing.h"

#define BACKEND(name) "[backend " name "]\nserver = " name ":80\n"
#define ROUTE(name, keys) BACKEND(name) "[route " name "]\nbackend = " name "\n" keys "\n"

static const struct config *parse(struct bytes text) {
    struct error error;
    const struct config *config = config_parse(text, "/cssl.conf", &error);
    if (!config)
        fail_msg("%s", error.text);
    return config;
}

static struct route_query query_of(const char *sni, const char *host, const char *alpn) {
    return (struct route_query){ .sni = bytes_of_text(sni),
                                 .host = bytes_of_text(host),
                                 .alpn = bytes_of_text(alpn) };
}

static const struct config_backend *backend_for(const struct config *config,
                                                const struct config_listener *listener,
                                                const struct route_query *query) {
    struct route_match match;
    routing_match(config, listener, query, &match);
    return match.backend;
}

static void picks_the_most_exact_route(void **state UNUSED) {
    /* clang-format off */
    const struct config *config = parse(BYTES_LITERAL(
        BACKEND("usual")
        "[listener web]\naddress = :1\nbackend = usual\n"
        "[listener raw]\naddress = :2\nmode = tcp\nalpn = imap\n"
        ROUTE("wild", "host = *.a.test")
        ROUTE("deeper", "host = *.x.a.test")
        ROUTE("pair", "host = www.a.test\nsni = *.front.test, front.test")
        ROUTE("exact", "host = www.a.test, other.test")
        ROUTE("grpc", "alpn = h2")
        ROUTE("named", "sni = sni.a.test")
        ROUTE("late", "host = late.test")
        ROUTE("mail", "listener = raw\nsni = mail.test\nalpn = IMAP")));
    /* clang-format on */
    static const struct {
        const char *listener, *sni, *host, *alpn, *want;
    } rows[] = {
        { "web", "", "", "", "usual" },
        { "web", "", "a.test", "", "usual" },
        { "web", "", "xa.test", "", "usual" },
        { "web", "", "b.a.test", "", "wild" },
        { "web", "", "c.b.a.test", "", "wild" },
        { "web", "", "c.x.a.test", "", "deeper" },
        { "WEB", "", "WWW.A.Test.", "", "exact" },
        { "web", "Front.test.", "www.a.test", "", "pair" },
        { "web", "a.b.front.test", "www.a.test", "", "pair" },
        { "web", "affront.test", "www.a.test", "", "exact" },
        { "web", "sni.a.test", "sni.a.test", "", "named" },
        { "web", "sni.a.test", "other.test", "", "exact" },
        { "web", "", "other.test", "h2", "exact" },
        { "web", "", "late.test", "h2", "grpc" },
        { "web", "", "late.test", "http/1.1", "late" },
        { "web", "mail.test", "", "imap", "usual" },
        { "raw", "mail.test", "", "imap", "mail" },
        { "raw", "mail.test", "", "", "none" },
        { "raw", "sni.a.test", "", "", "named" },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct route_query query = query_of(rows[i].sni, rows[i].host, rows[i].alpn);
        const struct config_backend *backend =
            backend_for(config, routing_listener(config, bytes_of_text(rows[i].listener)), &query);
        if (strcmp(backend ? backend->name : "none", rows[i].want) != 0)
            fail_msg("row %zu: got %s", i, backend ? backend->name : "none");
    }
    assert_null(routing_listener(config, BYTES_LITERAL("we")));
    assert_null(routing_listener(config, (struct bytes){ 0 }));
    config_unref(config);
}

static void finds_each_of_thousands_of_routes(void **state UNUSED) {
    enum { ROUTES = 5000 };
    struct buffer text = { 0 };
    assert_true(buffer_printf(&text, "[listener web]\naddress = :1\n"));
    for (int i = 0; i < ROUTES; i++)
        assert_true(buffer_printf(
            &text, "[backend b%d]\nserver = a:1\n[route r%d]\nbackend = b%d\nhost = *.s%d.test\n", i, i, i,
            i));
    const struct config *config = parse(buffer_bytes(&text));
    for (int i = 0; i < ROUTES; i++) {
        char host[32];
        snprintf(host, sizeof host, "www.s%d.test", i);
        struct route_query query = query_of("", host, "");
        assert_ptr_equal(backend_for(config, config->listeners, &query), &config->backends[i]);
    }
    config_unref(config);
    buffer_free(&text);
}

static void refuses_a_host_that_the_handshake_did_not_cover(void **state UNUSED) {
    /* clang-format off */
    const struct config *config = parse(BYTES_LITERAL(
        BACKEND("usual")
        "[listener open]\naddress = :1\nbackend = usual\n"
        "[listener shut]\naddress = :2\nbackend = usual\nclient_auth = required\nclient_ca = a\n"
        ROUTE("need", "host = *.need\nclient_auth = required\nclient_ca = a")
        ROUTE("may", "sni = may\nclient_auth = optional\nclient_ca = a")
        ROUTE("other", "sni = other\nclient_auth = required\nclient_ca = b")
        ROUTE("listed", "sni = listed\nclient_auth = required\nclient_ca = a\nclient_crl = l")
        ROUTE("by-sni", "sni = free.need\nclient_auth = none")
        ROUTE("by-host", "host = public\nclient_auth = none")));
    /* clang-format on */
    static const struct {
        const char *listener, *sni, *host;
        bool certificate, want;
    } rows[] = {
        { "open", "x", "y", false, true },
        { "open", "x", "", false, true },
        { "open", "x", "a.need", false, false },
        { "open", "x", "B.A.NEED.", false, false },
        { "open", "", "a.need", false, false },
        { "open", "x", "free.need", false, true },
        { "open", "x", "may", false, false },
        { "open", "a.need", "a.need", false, false }, /* a handshake from before the policy */
        { "open", "a.need", "", false, false },
        { "open", "a.need", "x", true, true },
        { "open", "a.need", "b.need", true, true },
        { "open", "a.need", "may", true, true },
        { "open", "may", "a.need", true, true },
        { "open", "may", "a.need", false, false },
        { "open", "other", "a.need", true, false },
        { "open", "other", "may", true, false },
        { "open", "a.need", "listed", true, false },
        { "open", "listed", "a.need", true, true },
        { "shut", "public", "public", false, true },
        { "shut", "public", "x", false, false },
        { "shut", "x", "public", true, true },
        { "shut", "free.need", "", false, true },
        { "shut", "public", "", false, false },          /* no Host would lead to the guarded backend */
        { "shut", "public", "free.need", false, false }, /* and so would two open names, crossed */
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct route_query query = query_of(rows[i].sni, rows[i].host, "");
        const struct config_listener *listener = routing_listener(config, bytes_of_text(rows[i].listener));
        query.has_certificate = rows[i].certificate;
        if ((routing_match(config, listener, &query, &(struct route_match){ 0 }) != ROUTE_MISDIRECTED) !=
            rows[i].want)
            fail_msg("row %zu: %s under %s", i, rows[i].host, rows[i].sni);
    }
    assert_int_equal(routing_client_policy(config, config->listeners, BYTES_LITERAL("x"))->auth,
                     CLIENT_AUTH_NONE);
    assert_int_equal(routing_client_policy(config, config->listeners, BYTES_LITERAL("MAY"))->auth,
                     CLIENT_AUTH_OPTIONAL);
    config_unref(config);
}

static void opens_no_tcp_listener_through_a_host_route(void **state UNUSED) {
    const struct config *config = parse(BYTES_LITERAL(
        "[listener raw]\naddress = :1\nmode = tcp\nbackend = a\nclient_auth = required\nclient_ca = ca\n"
        "[listener web]\naddress = :2\n" ROUTE("a", "host = public\nclient_auth = none")));
    assert_int_equal(routing_client_policy(config, config->listeners, BYTES_LITERAL("public"))->auth,
                     CLIENT_AUTH_REQUIRED);
    config_unref(config);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(picks_the_most_exact_route),
        cmocka_unit_test(finds_each_of_thousands_of_routes),
        cmocka_unit_test(refuses_a_host_that_the_handshake_did_not_cover),
        cmocka_unit_test(opens_no_tcp_listener_through_a_host_route),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
