/* Routes by path and header, and the guards that no spelling or header may get round. */
#include "tests/unit/support/unit.h"

#include <stdio.h>

#include "common/config/path.h"
#include "common/config/routing.h"

#pragma GCC diagnostic ignored "-Wmissing-field-initializers" /* a row names only what matters to it */

#define BACKEND(name) "[backend " name "]\nserver = " name ":80\n"
#define ROUTE(name, keys) BACKEND(name) "[route " name "]\nbackend = " name "\n" keys "\n"
#define WEB BACKEND("usual") "[listener web]\naddress = :443\nbackend = usual\n"
#define INSIDE "10.8.0.1"

struct row {
    const char *host, *target, *want; /* the backend, where a redirect leads, or a status */
    const char *header, *client, *sni, *alpn;
    bool certificate;
};

static const struct config *parse(const char *text) {
    struct error error;
    const struct config *config = config_parse(bytes_of_text(text), "/cssl.conf", &error);
    if (!config)
        fail_msg("%s", error.text);
    return config;
}

static bool has_field(const void *fields, const struct config_field *wanted) {
    char line[64];
    snprintf(line, sizeof line, "<%.*s: %.*s%s", BYTES_PRINT(wanted->name), BYTES_PRINT(wanted->value),
             wanted->value.len > 0 ? ">" : "");
    return fields && strstr(fields, line);
}

static enum route_verdict match_row(const struct config *config, const struct row *row,
                                    struct route_match *match) {
    struct ip_network client;
    assert_true(ip_network_parse(row->client ? row->client : "192.0.2.1", &client, &(struct error){ 0 }));
    struct route_query query = { bytes_of_text(row->sni ? row->sni : row->host),
                                 bytes_of_text(row->host),
                                 bytes_of_text(row->alpn),
                                 bytes_of_text(row->target),
                                 has_field,
                                 row->header,
                                 client.base,
                                 row->certificate };
    return routing_match(config, config->listeners, &query, match);
}

static void expect_rows(const char *text, const struct row *rows, size_t count) {
    static const char *const statuses[] = { [ROUTE_NONE] = "503",
                                            [ROUTE_MISDIRECTED] = "421",
                                            [ROUTE_AMBIGUOUS] = "400",
                                            [ROUTE_DENIED] = "403",
                                            [ROUTE_NEEDS_CERTIFICATE] = "certificate" };
    const struct config *config = parse(text);
    for (const struct row *row = rows; row < rows + count; row++) {
        struct route_match match;
        struct buffer got = { 0 };
        enum route_verdict verdict = match_row(config, row, &match);
        if (verdict == ROUTE_FOUND && match.redirect)
            assert_true(routing_location(&match, bytes_of_text(row->target), &got));
        else
            assert_true(
                buffer_printf(&got, "%s", verdict == ROUTE_FOUND ? match.backend->name : statuses[verdict]));
        if (verdict == ROUTE_FOUND && match.backend && match.stripped_segments > 0)
            assert_true(buffer_printf(&got, " ") &&
                        path_strip(bytes_of_text(row->target), match.stripped_segments, &got));
        if (!bytes_equal(buffer_bytes(&got), bytes_of_text(row->want)))
            fail_msg("row %td, %s%s: got %.*s, not %s", row - rows, row->host, row->target,
                     BYTES_PRINT(buffer_bytes(&got)), row->want);
        buffer_free(&got);
    }
    config_unref(config);
}

#define EXPECT(text, ...) \
    expect_rows(text, (const struct row[]){ __VA_ARGS__ }, ARRAY_LEN(((const struct row[]){ __VA_ARGS__ })))

/* clang-format off */
static void orders_by_name_then_path_then_header(void **state UNUSED) {
    EXPECT(WEB
        ROUTE("canary", "header = X-Canary: 1\nheader = X-Canary: yes")
        ROUTE("both", "header = X-Canary: 1\nheader = X-Team")
        ROUTE("api", "path = /api/, /graphql")
        ROUTE("v2", "path = /api/v2")
        ROUTE("trial", "path = /api\nheader = X-Trial")
        ROUTE("cafe", "path = /caf\xc3\xa9")
        ROUTE("blog", "host = blog.test")
        ROUTE("feed", "host = *.test\npath = /feed"),
        { "a", "/", "usual" },
        { "a", "*", "usual" },
        { "a", "/api", "api" },
        { "a", "/api/", "api" },
        { "a", "/api?x=/v2", "api" },
        { "a", "/apiary", "usual" },
        { "a", "/API", "usual" },
        { "a", "/api.", "usual" },
        { "a", "/graphql/x", "api" },
        { "a", "/api/v2/x", "v2" },
        { "a", "/api/v22", "api" },
        { "a", "//api//v2", "v2" },
        { "a", "/%61pi", "api" },
        { "a", "/api%2Fv2", "usual" },
        { "a", "/x/../api", "api" },
        { "a", "/api/%2e%2e/x", "usual" },
        { "a", "/caf%C3%a9/x", "cafe" },
        { "a", "/", "canary", .header = "<X-Canary: 1>" },
        { "a", "/", "canary", .header = "<X-Canary: yes>" },
        { "a", "/", "usual", .header = "<X-Canary: 0>" },
        { "a", "/", "usual", .header = "<X-Team: a>" },
        { "a", "/", "both", .header = "<X-Canary: 1><X-Team: a>" },
        { "a", "/api", "api", .header = "<X-Canary: 1>" },
        { "a", "/api", "trial", .header = "<X-Trial: a>" },
        { "a", "/api/v2", "v2", .header = "<X-Trial: a>" },
        { "blog.test", "/api", "blog" },
        { "blog.test", "/feed", "blog" },
        { "a.test", "/feed", "feed" },
        { "a.test", "/api", "api" });
}

static void lets_no_spelling_past_a_guard(void **state UNUSED) {
    EXPECT(WEB
        ROUTE("admin", "path = /admin, /a/b\nallow = 10.8.0.0/16")
        ROUTE("open", "path = /admin/public"),
        { "a", "/admin", "403" },
        { "a", "/admin/", "403" },
        { "a", "/%61dmin/x", "403" },
        { "a", "//admin", "403" },
        { "a", "/./admin", "403" },
        { "a", "/a//b", "403" },
        { "a", "/admin/%70ublic", "403" },
        { "a", "/admin//public", "403" },
        { "a", "/admin/public%2Fx", "403" },
        { "a", "/admin/PUBLIC", "403" },
        { "a", "/x/../admin", "400" },
        { "a", "/admin/../x", "400" },
        { "a", "/admin/%2E%2e/x", "400" },
        { "a", "/admin/public/..;/x", "400" },
        { "a", "/admin/public/..%2Fx", "400" },
        { "a", "/x/%252e%252e/admin", "400" },
        { "a", "/x/.. /admin", "400" },
        { "a", "/x\\..\\admin", "400" },
        { "a", "/ADMIN", "400" },
        { "a", "/admin;x", "400" },
        { "a", "/;x/admin", "400" },
        { "a", "/a;x%2Fy/b", "400" },
        { "a", "/admin.", "400" },
        { "a", "/admin%20", "400" },
        { "a", "/admin%a0", "400" },
        { "a", "/admin%00.png", "400" },
        { "a", "/admin%3Fx", "400" },
        { "a", "/admin#x", "400" },
        { "a", "/admin%2Fx", "400" },
        { "a", "/%2Fadmin", "400" },
        { "a", "/a%5Cb", "400" },
        { "a", "/%2561dmin", "400" },
        { "a", "/%%36%31dmin", "400" },
        { "a", "/%u0061dmin", "400" },
        { "a", "/%c1%a1dmin", "400" },
        { "a", "/adm%C4%B1n", "400" },
        { "a", "/%EF%BD%81dmin", "400" },
        { "a", "/x/%EF%BC%8E%EF%BC%8E/admin", "400" },
        { "a", "//host/admin", "400" },
        { "a", "//user%2Fname@host/admin", "400" },
        { "a", "/\\user%5Cname@host/admin", "400" },
        { "a", "/\\/user%2Fname@host/admin", "400" },
        /* What no backend could read as a guarded path passes. */
        { "a", "/administrator", "usual" },
        { "a", "/x/admin", "usual" },
        { "a", "/projects/a%2Fb;v=1/100%", "usual" },
        { "a", "//x/y", "usual" },
        { "a", "/compare/a...b?path=../admin", "usual" },
        { "a", "/admin/public/a%20b%2Fc", "open" },
        { "a", "/admin/a%2Fb", "admin", .client = INSIDE });
}

static void lets_no_header_past_a_guard(void **state UNUSED) {
    EXPECT(WEB
        "[route admin]\npath = /admin\nallow = 10.8.0.0/16\ndeny = 10.8.9.0/24\n"
        "[route upload]\npath = /admin/upload\nmax_body_size = 1g\n"
        "[route help]\npath = /admin/help\nallow = all\n"
        ROUTE("canary", "header = X-Canary\nallow = all")
        ROUTE("deep", "path = /admin/x\nheader = X-Canary")
        ROUTE("h2", "path = /admin/y\nalpn = h2")
        ROUTE("shop", "host = shop.test\ndeny = 198.51.100.0/24")
        ROUTE("staff", "host = staff.test\npath = /admin\nallow = 192.0.2.0/24")
        ROUTE("inner", "host = *.inner\nallow = 10.0.0.0/8\ndeny = all")
        ROUTE("part", "host = a.inner\npath = /part"),
        { "a", "/admin", "403", .header = "<X-Canary: 1>" },
        { "a", "/admin", "canary", .header = "<X-Canary: 1>", .client = INSIDE },
        { "a", "/admin/x", "403", .header = "<X-Canary: 1>" },
        { "a", "/admin/y", "403", .alpn = "h2" },
        { "a", "/admin", "403", .client = "10.8.9.1" },
        { "a", "/admin/upload", "403" },
        { "a", "/admin/help", "usual" },
        { "shop.test", "/admin", "403" },
        { "shop.test", "/admin", "shop", .client = INSIDE },
        { "shop.test", "/", "403", .client = "198.51.100.1" },
        { "staff.test", "/admin", "staff" },
        { "staff.test", "/admin", "403", .client = INSIDE },
        { "a.inner", "/part", "403" },
        { "a.inner", "/part", "part", .client = INSIDE },
        { "a.inner", "/", "403", .client = "::1" });
}

static void lifts_a_guard_only_where_the_exception_leads(void **state UNUSED) {
    EXPECT(WEB
        "[route admin]\npath = /admin\nallow = 10.8.0.0/16\n"
        ROUTE("help", "path = /admin/help")
        "[route old]\npath = /admin/old\nredirect = /new\n"
        "[route trial]\npath = /admin/help\nheader = X-Trial\nbackend = usual\n"
        "[route shop]\nhost = shop.test\nbackend = usual\n"
        "[route docs]\nhost = docs.test\nbackend = help\n"
        "[route www]\nhost = www\nredirect = https://shop\n"
        "[route app]\npath = /app\nstrip_path = yes\nbackend = usual\n",
        { "a", "/admin/help", "help" },
        { "a", "/admin/old", "/new" },
        { "docs.test", "/admin/help", "help" },
        { "www", "/admin/help", "https://shop/admin/help" },
        { "shop.test", "/admin/help", "403" },
        { "shop.test", "/admin/old", "403" },
        { "a", "/admin/help", "403", .header = "<X-Trial: 1>" },
        { "a", "/app/admin/help", "403" },
        { "a", "/app/admin/old", "403" },
        { "shop.test", "/admin/help", "usual", .client = INSIDE });
}

static void lets_no_host_past_a_guard_by_sni(void **state UNUSED) {
    EXPECT(WEB
        ROUTE("inner", "sni = *.inner, staff.test\nallow = 10.8.0.0/16")
        "[route open]\nhost = open.test, open.inner\nallow = all\n"
        "[route part]\nhost = shop.test\npath = /part\nallow = all\n"
        "[route pair]\nsni = a.inner\nhost = pair.test\nallow = all\n",
        { "open.test", "/", "403", .sni = "a.inner" },
        { "shop.test", "/part", "403", .sni = "staff.test" },
        { "open.inner", "/", "inner" },
        { "pair.test", "/", "inner", .sni = "a.inner" });
}

static void strips_and_redirects(void **state UNUSED) {
    EXPECT(WEB
        ROUTE("api", "path = /api, /v1/api\nstrip_path = yes")
        "[route inner]\npath = /api/inner\nallow = 10.8.0.0/16\n"
        "[route app]\npath = /app\nstrip_path = yes\nbackend = usual\n"
        "[route admin]\npath = /admin\nallow = 10.8.0.0/16\nbackend = usual\n"
        "[route stats]\npath = /stats\nallow = 10.8.0.0/16\n"
        ROUTE("canary", "header = X-Canary")
        "[route whole]\nhost = whole\npath = /\nallow = 10.8.0.0/16\n"
        "[route www]\nhost = www\nredirect = https://shop\n"
        "[route old]\npath = /old\nredirect = https://shop/new\n"
        "[route home]\npath = /home\nredirect = /\n"
        "[route gone]\npath = /gone\nredirect = https://shop/?from=gone\n",
        { "a", "/api", "api " },
        { "a", "/api?q=/a", "api ?q=/a" },
        { "a", "/v1//api/a%2Fb//c/", "api /a%2Fb//c/" },
        { "a", "/%61pi//other.test", "api /other.test" },
        { "a", "/./api/./x/", "api /x/" },
        { "a", "/api/inner/x", "api /inner/x", .client = INSIDE },
        { "a", "/api/admin", "api /admin" },
        { "a", "/app/admin", "403" },
        { "a", "/api/stats", "api /stats" },
        { "a", "/app/stats", "403", .header = "<X-Canary: 1>" },
        { "whole", "*", "403" },
        { "a", "/app/admin;", "400" },
        { "a", "/app/admin", "usual /admin", .client = INSIDE },
        { "www", "/a/b?c=\"<d>", "https://shop/a/b?c=%22%3Cd%3E" },
        { "www", "//other.test", "https://shop//other.test" },
        { "www", "*", "https://shop" },
        { "a", "/old", "https://shop/new" },
        { "a", "/old/a?b", "https://shop/new/a?b" },
        { "a", "/home", "/" },
        { "a", "/home//other.test", "/other.test" },
        { "a", "/home/\\other.test", "/%5Cother.test" },
        { "a", "/gone/x", "https://shop/?from=gone" });
}

static void sends_a_reused_connection_back(void **state UNUSED) {
    EXPECT(WEB
        ROUTE("a", "sni = a.test, alias.test")
        ROUTE("b", "sni = b.test")
        ROUTE("front", "sni = front.test\nhost = b.test")
        "[route inner]\nsni = inner.test\nallow = 10.8.0.0/16\n",
        { "b.test", "/", "421", .sni = "a.test", .alpn = "h2" },
        { "b.test", "/", "421", .sni = "a.test" },
        { "b.test", "/", "421", .sni = "c.test", .alpn = "h2" },
        { "c.test", "/", "421", .sni = "a.test", .alpn = "h2" },
        { "c.test", "/", "a", .sni = "a.test" },
        { "alias.test", "/", "a", .sni = "a.test", .alpn = "h2" },
        { "10.0.0.1", "/", "a", .sni = "a.test", .alpn = "h2" },
        { "b.test", "/", "front", .sni = "front.test", .alpn = "h2" },
        { "b.test", "/", "usual", .sni = "" },
        { "inner.test", "/", "421", .sni = "" },
        { "inner.test", "/", "403" });
}

#define CERTIFIED WEB \
    ROUTE("admin", "host = a\npath = /admin\nclient_auth = required\nclient_ca = staff") \
    ROUTE("named", "host = named\nclient_auth = optional\nclient_ca = staff") \
    ROUTE("shared", "host = named, b\npath = /shared") \
    "[route help]\nhost = a\npath = /admin/help\nclient_auth = none\n"

static void asks_for_a_certificate_by_path(void **state UNUSED) {
    EXPECT(CERTIFIED,
        { "a", "/", "usual" },
        { "a", "/", "usual", .sni = "b" },
        { "a", "/admin", "certificate" },
        { "a", "/admin", "admin", .certificate = true },
        { "a", "/admin/help", "admin" },
        { "a", "/Admin", "400" },
        { "a", "/admin", "421", .sni = "b" },
        { "a", "/admin", "admin", .sni = "named", .certificate = true });
}

static void passes_an_identity_only_where_it_was_agreed(void **state UNUSED) {
    static const struct { struct row row; enum client_identity want; } rows[] = {
        { { "a", "/admin", .certificate = true }, IDENTITY_ASKED },
        { { "a", "/", .certificate = true }, IDENTITY_WITHHELD },
        { { "named", "/", .certificate = true }, IDENTITY_ASKED },
        { { "b", "/", .sni = "named", .certificate = true }, IDENTITY_WITHHELD },
        { { "b", "/shared", .sni = "named", .certificate = true }, IDENTITY_ASKED },
        { { "b", "/" }, IDENTITY_UNASKED },
    };
    /* clang-format on */
    const struct config *config = parse(CERTIFIED);
    assert_int_equal(routing_client_policy(config, config->listeners, BYTES_LITERAL("a"))->auth,
                     CLIENT_AUTH_OPTIONAL);
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct route_match match;
        if (match_row(config, &rows[i].row, &match) != ROUTE_FOUND || match.identity != rows[i].want)
            fail_msg("row %zu: got %d", i, match.identity);
    }
    config_unref(config);
}

static void takes_each_rule_from_the_nearest_section(void **state UNUSED) {
    const struct config *config = parse(WEB "max_body_size = 1k\nbuffer_request = 2k\nhsts = 365d\n" ROUTE(
        "api", "path = /api\nmax_body_size = 0\nhsts = off") "[route big]\npath = /api/big\nmax_body_size = "
                                                             "3k\nmax_request_rate = 5\n" ROUTE("host",
                                                                                                "host = b"));
    struct route_match match;
    match_row(config, &(struct row){ "a", "/" }, &match);
    assert_int_equal(ROUTING_RULE(&match, max_body_size), 1024);
    assert_int_equal(ROUTING_RULE(&match, hsts), UINT64_C(31536000000));
    match_row(config, &(struct row){ "a", "/api" }, &match);
    assert_int_equal(ROUTING_RULE(&match, max_body_size), 0);
    assert_int_equal(match.limit_count, 0);
    match_row(config, &(struct row){ "a", "/api/big" }, &match);
    assert_string_equal(match.backend->name, "api");
    assert_int_equal(ROUTING_RULE(&match, max_body_size), 3072);
    assert_int_equal(ROUTING_RULE(&match, buffer_request), 2048);
    assert_int_equal(ROUTING_RULE(&match, hsts), HSTS_OFF);
    assert_int_equal(match_row(config, &(struct row){ "b", "/API/big;x" }, &match), ROUTE_FOUND);
    assert_int_equal(match.limit_count, 1); /* neither the Host nor the spelling escapes the rate */
    assert_int_equal(match_row(config, &(struct row){ "a", "/x/..;/api/big" }, &match), ROUTE_AMBIGUOUS);
    assert_int_equal(match_row(config, &(struct row){ "a", "/api/big/..;/x" }, &match), ROUTE_AMBIGUOUS);
    config_unref(config);
}

static void finds_each_of_a_thousand_paths(void **state UNUSED) {
    struct buffer text = { 0 };
    assert_true(buffer_printf(&text, WEB));
    for (int i = 0; i < 1000; i++)
        assert_true(buffer_printf(&text, "[route r%d]\npath = /s/%0300d, /t%d\nbackend = usual\n", i, i, i));
    assert_true(buffer_append(&text, bytes_of("", 1)));
    const struct config *config = parse((const char *)buffer_bytes(&text).at);
    for (int i = 0; i < 1000; i++) {
        char target[400];
        struct route_match match;
        snprintf(target, sizeof target, i % 2 ? "/s/%0300d/x" : "/t%d", i);
        match_row(config, &(struct row){ "a", target }, &match);
        assert_ptr_equal(match.route, &config->routes[i]);
    }
    config_unref(config);
    buffer_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(orders_by_name_then_path_then_header),
        cmocka_unit_test(lets_no_spelling_past_a_guard),
        cmocka_unit_test(lets_no_header_past_a_guard),
        cmocka_unit_test(lifts_a_guard_only_where_the_exception_leads),
        cmocka_unit_test(lets_no_host_past_a_guard_by_sni),
        cmocka_unit_test(strips_and_redirects),
        cmocka_unit_test(sends_a_reused_connection_back),
        cmocka_unit_test(asks_for_a_certificate_by_path),
        cmocka_unit_test(passes_an_identity_only_where_it_was_agreed),
        cmocka_unit_test(takes_each_rule_from_the_nearest_section),
        cmocka_unit_test(finds_each_of_a_thousand_paths),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
