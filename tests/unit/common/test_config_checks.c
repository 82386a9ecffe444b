/* What a config is warned of or refused for, beyond its syntax; and includes, variables and the digest. */
#include "tests/unit/support/unit.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/config/config.h"
#include "tests/unit/support/site_files.h"

#define APP "[backend app]\nserver = 10.0.0.1:80\n"
#define LISTENER "[listener web]\naddress = :443\nbackend = app\n"
#define WEB APP LISTENER /* five lines */
#define ROUTE(name) "[route " name "]\nbackend = app\n"
#define EXPAND "[cluster]\nexpand_variables = yes\n"

struct row {
    const char *text;
    unsigned line;
    const char *words; /* NULL if there must be no complaint */
};

static void expect_complaints(const struct row *rows, size_t count, bool refused) {
    for (const struct row *row = rows; row < rows + count; row++) {
        struct error error = { "" };
        char place[32];
        const struct config *config = config_parse(bytes_of_text(row->text), "/c", &error);
        if (config && config->warnings.count > 0)
            error_set(&error, "/c:%u: %s", config->warnings.items[0].place.line,
                      config->warnings.items[0].text);
        snprintf(place, sizeof place, "/c:%u: ", row->line);
        if (refused != !config ||
            (row->words ? strncmp(error.text, place, strlen(place)) != 0 || !strstr(error.text, row->words)
                        : error.text[0]))
            fail_msg("%s\ngot: %s", row->text, error.text);
        config_unref(config);
    }
}

static void refuses_bad_rules(void **state UNUSED) {
    static const struct row rows[] = {
        { WEB ROUTE("r") "path = api", 8, "such as /api" },
        { WEB ROUTE("r") "path = /api/*", 8, "no pattern" },
        { WEB ROUTE("r") "path = /a?b", 8, "or query" },
        { WEB ROUTE("r") "path = /a/../b", 8, "without \"..\"" },
        { WEB ROUTE("r") "header = Host: a", 8, "write host = NAME" },
        { WEB ROUTE("r") "header = X-Canary=1", 8, "as in X-Tier: api" },
        { WEB ROUTE("r") "redirect = https://a", 8, "remove redirect or backend" },
        { WEB "[route r]\nredirect = shop.example.com", 7, "such as https://example.com" },
        { WEB "[route r]\nredirect = https://$host$request_uri", 7, "the request's path is added" },
        { WEB "[route r]\nredirect = //other", 7, "a plain URL" },
        { WEB "[route r]\npath = /a", 6, "does nothing" },
        { WEB "[route r]\npath = /a\nclient_auth = optional\nclient_ca = a", 8, "write required" },
        { WEB "[route r]\npath = /a\nclient_auth = required", 8, "add client_ca" },
        { WEB "mode = tcp\n" ROUTE("r") "path = /a", 9, "needs a listener in http mode" },
        { WEB "mode = tcp\n" ROUTE("r") "listener = web\nheader = A", 10, "is in tcp mode" },
        { WEB "request_header = X-Tier api", 6, "as in X-Tier: api" },
        { WEB "request_header = X-Tier: a\x01", 6, "as in X-Tier: api" },
        { WEB "request_header = X-Tier:", 6, "remove_request_header = X-Tier" },
        { WEB "request_header = Host: $host", 6, "to keep the client's" },
        { WEB "request_header = content_length: 1", 6, "handles itself" },
        { WEB "response_header = Transfer-Encoding: chunked", 6, "handles itself" },
        { WEB "remove_request_header = Host", 6, "handles itself" },
        { WEB "remove_response_header = Server:nginx", 6, "names of fields" },
        { WEB "hsts = 31536000", 6, "with a unit" },
        { WEB "allow = 10.8.0.0/99", 6, "bad prefix length" },
        { WEB "max_request_rate = 50r/s", 6, "a whole number" },
        { WEB "buffer_request = 1g", 6, "from 0 to 64m" },
        { WEB "acme_challenges = /a", 6, "add redirect_from = :80" },
        { WEB "redirect_from = :443", 6, "already listed" },
        { WEB "redirect_from = ${PORT}", 6, "expand_variables = yes" },
        { EXPAND "credentials = ${CSSL_UNSET}", 3, "CSSL_UNSET is not set" },
        { EXPAND "credentials = ${A B}", 3, "malformed" },
        { EXPAND "credentials = ${CSSL_LINES}", 3, "line break" },
    };
    setenv("CSSL_LINES", "a\nb", 1);
    expect_complaints(rows, ARRAY_LEN(rows), true);
}

static void warns_of_what_has_no_effect(void **state UNUSED) {
    static const struct row rows[] = {
        { WEB "idle_timeout = 1s\nhsts = 1d", 0, NULL },
        { WEB "mode = tcp\nidle_timeout = 1s", 7, "set stream_timeout instead" },
        { WEB "mode = tcp\nhsts = 1d", 7, "hsts has no effect in tcp mode" },
        { WEB "mode = tcp\n" ROUTE("r") "sni = a\nmax_request_rate = 1", 10, "in tcp mode" },
        { WEB "mode = tcp\nallow = ::1\n" ROUTE("r") "sni = a\ndeny = ::1", 0, NULL },
        { WEB "require_close_notify = no", 6, "in http mode" },
        { WEB "alpn = http/1.1\nmax_streams = 5", 7, "without h2" },
        { WEB "max_request_burst = 5", 6, "without max_request_rate" },
        { WEB "request_header = X-Real-IP: $remote_addr", 6, "sent as it stands" },
        { WEB "certificate = ${HOME}/a", 6, "taken as it stands" },
        { WEB "[backend spare]\nserver = a:1", 6, "gets no traffic" },
        { WEB "[cluster]\naccess_log_format = json", 7, "set access_log" },
        { APP "check_interval = 1s\n" LISTENER, 3, "without a check" },
        { APP "check = tcp\ncheck_path = /a\n" LISTENER, 4, "check = http" },
        { APP "response_timeout = 1s\n" LISTENER "mode = tcp", 3, "in tcp mode" },
        { WEB ROUTE("r") "host = a\nstrip_path = yes", 9, "without a path" },
    };
    expect_complaints(rows, ARRAY_LEN(rows), false);
}

static void warns_of_routes_that_mislead(void **state UNUSED) {
    static const struct row rows[] = {
        { WEB ROUTE("a") "path = /a\n" ROUTE("b") "path = /a/", 9,
          "[route b] can never match: [route a] at /c:6" },
        { WEB ROUTE("a") "path = /a\n" ROUTE("b") "path = /a, /b", 0, NULL },
        { WEB ROUTE("a") "host = *.a\n" ROUTE("b") "host = *.A.", 9, "can never match" },
        { WEB ROUTE("a") "host = *.a\n" ROUTE("b") "host = b.a", 0, NULL },
        { WEB ROUTE("all") ROUTE("b") "host = b", 8, "can never match" },
        { WEB ROUTE("a") "path = /cafe\u0301", 8, "save the file as NFC" },
        { WEB ROUTE("b") "host = b\n" ROUTE("all"), 0, NULL },
        { WEB ROUTE("a") "path = /\n" ROUTE("b") "header = A", 9, "can never match" },
        { WEB ROUTE("a") "header = A\n" ROUTE("b") "header = a: 1", 9, "can never match" },
        { WEB ROUTE("a") "header = A: 1\n" ROUTE("b") "header = A: 1\nheader = A: 2", 0, NULL },
        { WEB ROUTE("a") "path = /a\n[route guard]\npath = /a\nallow = ::1", 0, NULL },
        { WEB "[route a]\nhost = a\npath = /a\nallow = ::1", 6, "any other Host reaches it" },
        { WEB "[route a]\nhost = a\nredirect = https://a", 8, "in a loop" },
        { WEB "[route a]\nhost = a\npath = /old\nredirect = https://a/new", 0, NULL },
        { WEB "client_auth = optional\nclient_ca = a\n[route a]\npath = /a\nclient_auth = "
              "required\nclient_ca = b",
          8, "admits nobody" },
        { WEB "client_auth = required\nclient_ca = a\n[route a]\npath = /a\nclient_auth = none", 8,
          "cannot waive" },
        { WEB "[route a]\nsni = a\nclient_auth = none\n[route b]\nhost = a\nclient_auth = "
              "required\nclient_ca = b",
          9, "comes first" },
    };
    expect_complaints(rows, ARRAY_LEN(rows), false);
}

static const struct config *load(const struct config *(*loader)(const char *, struct error *),
                                 const char *path, const char *text) {
    struct error error;
    site_files_write(path, bytes_of_text(text));
    const struct config *config = loader(path, &error);
    if (!config)
        fail_msg("%s", error.text);
    return config;
}

static void reads_fields_as_written(void **state UNUSED) {
    const struct config *config = load(
        config_load, "f.conf",
        WEB "response_header = CSP : default-src 'self'; img-src a, b  ; why\n"
            "response_header = 'A: b ; c'\nresponse_header = ETag: \"a\"\nremove_request_header = A, B:");
    static const char *const values[] = { "default-src 'self'; img-src a, b", "b ; c", "\"a\"" };
    const struct config_rules *rules = &config->listeners[0].rules;
    for (size_t i = 0; i < ARRAY_LEN(values); i++)
        assert_string_equal((const char *)rules->response_headers.items[i].value.at, values[i]);
    assert_string_equal((const char *)rules->response_headers.items[0].name.at, "CSP");
    assert_int_equal(rules->removed_request_headers.count, 2);
    config_unref(config);
}

static void expands_variables_only_when_asked(void **state UNUSED) {
    setenv("CSSL_SERVERS", "a:1, b:2", 1);
    setenv("CSSL_EMPTY", "", 1);
    const struct config *config =
        load(config_load, "v.conf",
             "[cluster]\nstate_dir = /${CSSL_EMPTY}\n" EXPAND
             "credentials = /$a$${b}${CSSL_EMPTY}${CSSL_EMPTY:-c}${CSSL_UNSET:-d}\n[backend app]\nserver = "
             "${CSSL_SERVERS}");
    assert_string_equal(config->cluster.state_dir.text, "/${CSSL_EMPTY}");
    assert_string_equal(config->cluster.credentials.text, "/$a${b}cd");
    assert_int_equal(config->backends[0].servers.count, 2);
    config_unref(config);
}

static void includes_what_a_glob_matches(void **state UNUSED) {
    site_files_write("g[1]/b.conf", BYTES_LITERAL("[backend b]\nserver = a:1"));
    site_files_write("g[1]/a.conf", BYTES_LITERAL("[backend a]\nserver = a:1"));
    site_files_write("g[1]/.hidden.conf", BYTES_LITERAL("nonsense"));
    site_files_write("g[1]/folder.conf/[c].ini", BYTES_LITERAL("[backend c]\nserver = a:1"));
    const struct config *config =
        load(config_load, "g[1]/top.conf", "[cluster]\ninclude = *.conf, *.none, folder.conf/[c].ini");
    assert_int_equal(config->backend_count, 3);
    for (size_t i = 0; i < config->backend_count; i++)
        assert_int_equal(config->backends[i].name[0], "abc"[i]);
    config_unref(config);
    struct error error;
    site_files_write("top.conf", BYTES_LITERAL("[cluster]\ninclude = missing/*.conf"));
    assert_null(config_load("top.conf", &error));
    assert_non_null(strstr(error.text, "top.conf:2: cannot list"));
}

static void finds_the_members_in_a_broken_file(void **state UNUSED) {
    site_files_write("more.conf", BYTES_LITERAL("[lisener]\njunk\n[cluster]\ndagents = d1, d2"));
    const struct config *config =
        load(config_load_members, "m.conf",
             "[listener\naddress = ?\n[cluster]\ncredentials = /c\nreplicas = many\n"
             "what\ngagents = g\ninclude = gone.conf, more.conf\n[backend a]\nserver = \"");
    assert_string_equal(config->cluster.credentials.text, "/c");
    assert_int_equal(config->cluster.members[ROLE_DAGENT].count, 2);
    assert_int_equal(config->backend_count, 0);
    config_unref(config);
    struct error error;
    site_files_write("m.conf", BYTES_LITERAL("[cluster]\ngagents = g:port"));
    assert_null(config_load_members("m.conf", &error));
}

static void digests_settings_and_not_their_layout(void **state UNUSED) {
    site_files_write("app.conf", BYTES_LITERAL("[backend app]\nserver = 10.0.0.2:80"));
    const struct config *configs[] = {
        load(config_load, "a.conf", WEB),
        load(config_load, "else/where.conf",
             "; note\r\n[Backend  app]\r\n  Server=10.0.0.1:80 # one\r\n\r\n" LISTENER),
        load(config_load, "b.conf", WEB "hsts = 1d"),
        load(config_load, "c.conf", LISTENER "[cluster]\ninclude = app.conf"),
        load(config_load, "d.conf", LISTENER "[cluster]\n" APP),
    };
    assert_string_equal(configs[0]->digest, configs[1]->digest);
    assert_string_not_equal(configs[0]->digest, configs[2]->digest);
    assert_string_not_equal(configs[3]->digest, configs[4]->digest);
    for (size_t i = 0; i < ARRAY_LEN(configs); i++)
        config_unref(configs[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refuses_bad_rules),
        cmocka_unit_test(warns_of_what_has_no_effect),
        cmocka_unit_test(warns_of_routes_that_mislead),
        cmocka_unit_test(reads_fields_as_written),
        cmocka_unit_test(expands_variables_only_when_asked),
        cmocka_unit_test(includes_what_a_glob_matches),
        cmocka_unit_test(finds_the_members_in_a_broken_file),
        cmocka_unit_test(digests_settings_and_not_their_layout),
    };
    return cmocka_run_group_tests(tests, site_files_enter, site_files_leave);
}
