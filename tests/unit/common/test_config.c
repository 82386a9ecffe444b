#include "tests/unit/support/unit.h"

#include <stdio.h>
#include <sys/stat.h>

#include "common/config/keys.h"
#include "common/config/syntax.h"
#include "tests/unit/support/site_files.h"

#define APP "[backend app]\nserver = 10.0.0.1:80\n"
#define WEB APP "[listener web]\naddress = :443\nbackend = app\n" /* five lines */
#define CLUSTER "[cluster]\n"

static void describe_field(struct buffer *out, const struct config_key *key, const void *field) {
    const struct config_texts *texts = field;
    const struct config_endpoints *endpoints = field;
    bool done = true;
    if (key->type <= KEY_DURATION) {
        uint64_t value = key->size == 1   ? *(const bool *)field
                         : key->size == 2 ? *(const uint16_t *)field
                         : key->size == 4 ? *(const uint32_t *)field
                                          : *(const uint64_t *)field;
        done = buffer_printf(out, "%" PRIu64, value);
    } else if (key->type == KEY_BACKEND) {
        done = buffer_printf(out, "%s", (*(const struct config_backend *const *)field)->name);
    } else if (!key_is_list(key)) {
        done = buffer_append(out, bytes_of_text(((const struct config_text *)field)->text));
    } else if (key->type == KEY_NETWORKS) {
        done = buffer_printf(out, "%zu networks", ((const struct config_networks *)field)->count);
    } else if (key->type == KEY_ADDRESSES || key->type == KEY_SERVERS) {
        for (size_t i = 0; i < endpoints->count; i++)
            done = done && buffer_printf(out, "<%s %u>", endpoint_format(&endpoints->items[i].endpoint).text,
                                         endpoints->items[i].weight);
    } else {
        for (size_t i = 0; i < texts->count; i++)
            done = done && buffer_printf(out, "<%s>", texts->items[i].text);
    }
    assert_true(done);
}

/* Looks at the last section of that kind. */
static void expect_field(const char *row, const struct config *config, enum section_kind kind,
                         const char *name, const char *want) {
    const void *section =
        kind == SECTION_LISTENER  ? (const void *)&config->listeners[config->listener_count - 1]
        : kind == SECTION_BACKEND ? (const void *)&config->backends[config->backend_count - 1]
        : kind == SECTION_ROUTE   ? (const void *)&config->routes[config->route_count - 1]
                                  : &config->cluster;
    const struct config_key *key = keys_find(kind, name);
    struct buffer got = { 0 };
    describe_field(&got, key, (const char *)section + key->offset);
    if (!bytes_equal(buffer_bytes(&got), bytes_of_text(want)))
        fail_msg("%s: %s is \"%.*s\", not \"%s\"", row, name, BYTES_PRINT(buffer_bytes(&got)), want);
    buffer_free(&got);
}

static const struct config *parse(struct bytes text) {
    struct error error;
    const struct config *config = config_parse(text, "/etc/cssl/cssl.conf", &error);
    if (!config)
        fail_msg("%.*s: %s", BYTES_PRINT(bytes_first(text, 300)), error.text);
    return config;
}

static void reads_what_people_type(void **state UNUSED) {
    enum { C = SECTION_CLUSTER, L = SECTION_LISTENER, B = SECTION_BACKEND, R = SECTION_ROUTE };
    static const struct {
        const char *text;
        int kind;
        const char *key, *want;
    } rows[] = {
        { "", C, "max_connections", "1000000" },
        { WEB, C, "max_buffered", "1073741824" },
        { WEB, C, "access_log", "" },
        { WEB, L, "idle_timeout", "300000" },
        { WEB, L, "min_version", "771" },
        { WEB, L, "alpn", "<h2><http/1.1>" },
        { WEB "mode = TCP", L, "alpn", "" },
        { WEB "alpn = None", L, "alpn", "" },
        { WEB "alpn = \"HTTP/1.1, h2\"", L, "alpn", "<http/1.1><h2>" },
        { WEB "mode = tcp\nalpn = 'imap' \"Odd/1\"", L, "alpn", "<imap><Odd/1>" },
        { "\xef\xbb\xbf[cluster]\r\nreplicas = 2\r\n", C, "replicas", "2" },
        { "[cluster]\rreplicas = 2\r", C, "replicas", "2" },
        { "  [ Cluster ]  ; all of it\n\tSeal-Data\t=\tOFF\n    replicas = 3 # three", C, "replicas", "3" },
        { CLUSTER "replicas\xc2\xa0=\xc2\xa0"
                  "2\xe2\x80\x8b",
          C, "replicas", "2" },
        { CLUSTER "replicas: ALL", C, "replicas", "0" },
        { CLUSTER "[cluster]\nseal_data = False", C, "seal_data", "2" },
        { CLUSTER "balance = Round Robin", C, "balance", "1" },
        { CLUSTER "dagents = a.test, 10.0.0.2:9 [::1]\ndagents = unix:d.sock", C, "dagents",
          "<a.test:7402 1><10.0.0.2:9 1><[::1]:7402 1><unix:/etc/cssl/d.sock 1>" },
        { CLUSTER "hagents = a:1,\n  ; b:2,\n  [::1]:3,\n  c:4,\nreplicas = 1", C, "hagents",
          "<a:1 1><[::1]:3 1><c:4 1>" },
        { CLUSTER "gagents = a,\n" APP, C, "gagents", "<a:7400 1>" },
        { CLUSTER "nameserver = 10.0.0.2", C, "nameserver", "<10.0.0.2:53 1>" },
        { CLUSTER "credentials = ./my creds ; made by cssl init", C, "credentials", "/etc/cssl/my creds" },
        { CLUSTER "credentials = \"/a ; b, \\\"c\\\"\" ; it's odd", C, "credentials", "/a ; b, \"c\"" },
        { CLUSTER "credentials = \u201c/a b\u201d", C, "credentials", "/a b" },
        { CLUSTER "credentials = /bob's#1 ; bob's", C, "credentials", "/bob's#1" },
        { CLUSTER "access_log = STDOUT", C, "access_log", "stdout" },
        { CLUSTER "access_log = ./stdout", C, "access_log", "/etc/cssl/stdout" },
        { CLUSTER "max_sessions = 1,500,000", C, "max_sessions", "1500000" },
        { CLUSTER "max_sessions = 10_000", C, "max_sessions", "10000" },
        { CLUSTER "max_sessions = 10 000", C, "max_sessions", "10000" },
        { CLUSTER "max_sessions = 50k", C, "max_sessions", "50000" },
        { CLUSTER "max_buffered = 8 GiB", C, "max_buffered", "8589934592" },
        { CLUSTER "stop_timeout = 0", C, "stop_timeout", "0" },
        { CLUSTER "stop_timeout = .25s", C, "stop_timeout", "250" },
        { CLUSTER "stop_timeout = \"90 Seconds\"", C, "stop_timeout", "90000" },
        { CLUSTER "stop_timeout = 1h30m", C, "stop_timeout", "5400000" },
        { WEB "max_header_size = 32K", L, "max_header_size", "32768" },
        { WEB "min_version = TLSv1.3", L, "min_version", "772" },
        { WEB "default_name = WWW.Example.com.", L, "default_name", "www.example.com" },
        { WEB "certificate = a b.pem, /c/*.pem\ncertificate = \"d,e.pem\"", L, "certificate",
          "</etc/cssl/a b.pem></c/*.pem></etc/cssl/d,e.pem>" },
        { WEB "key = pkcs11:token=web;object=site ; in the HSM", L, "key", "<pkcs11:token=web;object=site>" },
        { WEB "groups = x25519:prime256v1", L, "groups", "<X25519><P-256>" },
        { WEB "suites = tls_aes_256_gcm_sha384 TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", L, "suites",
          "<TLS_AES_256_GCM_SHA384><ECDHE-RSA-AES128-GCM-SHA256>" },
        { WEB "accept_proxy = 10.0.0.0/8, fd00::/8 ::1", L, "accept_proxy", "3 networks" },
        { APP "server = b:1 weight=3, c:1 Weight = 4\nserver = \"unix:/a b\" weight 5", B, "server",
          "<10.0.0.1:80 1><b:1 3><c:1 4><unix:/a b 5>" },
        { "[listener \"Web\"]\naddress = 443\nbackend = APP\n" APP, L, "backend", "app" },
        { WEB "[route a-name-that-is-long-but-within-the-limit-of-sixty-four-bytes]\nlistener = WEB\nbackend "
              "= app",
          R, "listener", "<web>" },
        { WEB "client_auth = optional\nclient_ca = ca\n[route r]\nsni = a\nclient_auth = required", R,
          "client_ca", "/etc/cssl/ca" },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        const struct config *config = parse(bytes_of_text(rows[i].text));
        expect_field(rows[i].text, config, (enum section_kind)rows[i].kind, rows[i].key, rows[i].want);
        config_unref(config);
    }
}

static void expect_refusal(struct bytes text, unsigned line, const char *words) {
    struct error error;
    char place[64];
    snprintf(place, sizeof place, "/etc/cssl/cssl.conf:%u: ", line);
    if (config_parse(text, "/etc/cssl/cssl.conf", &error))
        fail_msg("accepted: %.*s", BYTES_PRINT(bytes_first(text, 300)));
    if (strncmp(error.text, place, strlen(place)) != 0 || !strstr(error.text, words))
        fail_msg("wanted line %u and \"%s\", got: %s", line, words, error.text);
}

static void names_the_line_and_the_cure(void **state UNUSED) {
    static const struct {
        const char *text;
        unsigned line;
        const char *words;
    } rows[] = {
        { "replicas = 1", 1, "move it under a [cluster] heading" },
        { "\n\nfoo = 1", 3, "outside any section" },
        { "[cluster]\r\n\r\njust words\r\nreplicas = 0", 3, "write KEY = VALUE" },
        { "[cluster", 1, "ends with ]" },
        { "[cluster] replicas = 1", 1, "stands alone" },
        { "[cluster one]", 1, "takes no name" },
        { "[]", 1, "use [cluster]" },
        { "[lisener web]", 1, "did you mean \"listener\"?" },
        { "[listener]", 1, "needs a name" },
        { "[listener my site]", 1, "needs a name" },
        { "[listener web]", 1, "has no address" },
        { "[backend app]\n[backend b]\nserver = a:1", 1, "has no server" },
        { APP "[backend APP]", 3, "already at /etc/cssl/cssl.conf:1" },
        { WEB "certifcate = a", 6, "did you mean \"certificate\"?" },
        { WEB "cert = a", 6, "did you mean \"certificate\"?" },
        { WEB "mdoe = tcp", 6, "did you mean \"mode\"?" },
        { WEB "frobnicate = 1", 6, "docs/configuration.md" },
        { WEB "server = a:1", 6, "move it under a [backend NAME] heading" },
        { WEB "backend = app", 6, "already set at /etc/cssl/cssl.conf:5" },
        { WEB "mode =", 6, "mode is empty" },
        { WEB "certificate = \"\"", 6, "certificate is empty" },
        { WEB "certificate = ; later", 6, "certificate is empty" },
        { WEB "certificate = \"a.pem", 6, "never closed" },
        { WEB "certificate = \"a\".pem", 6, "follows the closing quote" },
        { WEB "mode = https", 6, "choose from http, tcp" },
        { WEB "mode = tcp,\nhttp", 6, "choose from http, tcp" },
        { WEB "strict_sni = maybe", 6, "write yes or no" },
        { WEB "idle_timeout = 30", 6, "with a unit" },
        { WEB "idle_timeout = 1m30", 6, "with a unit" },
        { WEB "idle_timeout = -1s", 6, "with a unit" },
        { WEB "idle_timeout = 1,5s", 6, "with a unit" },
        { WEB "idle_timeout = 0", 6, "from 1ms to 30d" },
        { WEB "idle_timeout = 99999999999999999999999d", 6, "from 1ms to 30d" },
        { WEB "max_header_size = 1m", 6, "from 1k to 128k" },
        { WEB "max_streams = 1.000", 6, "a whole number" },
        { WEB "max_streams = 1,00", 6, "a whole number" },
        { CLUSTER "replicas = 9", 2, "from 1 to 8, or all" },
        { CLUSTER "nameserver = dns.test", 2, "one IP address" },
        { CLUSTER "hagents = a:1\ndagents = A:1", 3, "already listed at /etc/cssl/cssl.conf:2" },
        { WEB "min_version = 1.1", 6, "choose from 1.2, 1.3" },
        { WEB "min_version = 1.3\nmax_version = 1.2", 6, "above max_version" },
        { WEB "suites = ECDHE-RSA-AES128-SHA", 6, "choose from TLS_AES_128_GCM_SHA256" },
        { WEB "suites = AES128-GCM-SHA256", 6, "choose from" },
        { WEB "suites = TLS_AES_128_CCM_SHA256", 6, "choose from" },
        { WEB "suites = TLS_AES_128_GCM_SHA256", 6, "set min_version = 1.3" },
        { WEB "suites = ECDHE-RSA-CHACHA20-POLY1305", 6, "set max_version = 1.2" },
        { WEB "groups = ffdhe2048", 6, "choose from X25519MLKEM768" },
        { WEB "groups = X25519MLKEM768", 6, "none for TLS 1.2" },
        { WEB "alpn = imap", 6, "set mode = tcp" },
        { WEB "strict_sni = on\ndefault_name = a", 7, "remove one of the two" },
        { WEB "client_auth = required", 6, "add client_ca" },
        { WEB "client_ca = ca.pem", 6, "add client_auth" },
        { WEB "accept_proxy = 10.0.0.0/33", 6, "bad prefix length" },
        { WEB "[listener b]\naddress = *:443", 7, "already listed at /etc/cssl/cssl.conf:4" },
        { WEB "[listener b]\naddress = :444", 6, "has no backend" },
        { APP "[listener b]\naddress = :1\nbackend = ap", 5, "did you mean \"app\"?" },
        { APP "[listener b]\naddress = :1\nbackend = 10.0.0.1:80", 5, "write server = 10.0.0.1:80" },
        { APP "server = http://a:80", 3, "is a URL" },
        { APP "server = a", 3, "has no port" },
        { APP "server = a:1 weight=0", 3, "from 1 to 1,000" },
        { APP "server = weight=2", 3, "follows its server" },
        { APP "check = http\ncheck_path = healthz", 4, "start with /" },
        { APP "check_path = /a b", 3, "one word" },
        { APP "check_path = /a", 3, "add check = http" },
        { APP "tls_ca = ca.pem", 3, "add tls = yes" },
        { APP "tls = yes\ntls_key = a.key", 4, "add tls_certificate" },
        { APP "server = backup", 3, "follows its server" },
        { APP "max_queue = 5", 3, "add max_connections" },
        { APP "check = grpc", 3, "add protocol = h2" },
        { APP "check = http\ncheck_status = 200, 1xx", 4, "not a status" },
        { APP "check = http\ncheck_status = 299-200", 4, "not a status" },
        { APP "check = http\ncheck_status = 2000", 4, "not a status" },
        { APP "balance = cookie\ncookie_name = a=b", 4, "letters, digits" },
        { APP "send_proxy = v2\n[listener w]\naddress = :1\nbackend = app", 6, "set mode = tcp" },
        { WEB "[backend p]\nserver = a:1\nsend_proxy = v1\n[route r]\nbackend = p", 10,
          "only tcp listeners" },
        { WEB "[route r]\nsni = a", 6, "does nothing" },
        { WEB "[route r]\nhost = a:443", 7, "without a port" },
        { WEB "[route r]\nsni = a.*.test", 7, "not a host name" },
        { WEB "[route r]\nlistener = wbe", 7, "did you mean \"web\"?" },
        { WEB "[route r]\nalpn = imap\nbackend = app", 7, "add it to the listener's alpn" },
        { WEB "[route r]\nclient_auth = none", 7, "by name or path alone" },
        { WEB "[route r]\nsni = a\nalpn = h2\nclient_auth = none", 9, "by name or path alone" },
        { WEB "[route r]\nsni = a\nclient_auth = optional", 8, "add client_ca" },
        { WEB "mode = tcp\n[route r]\nhost = a\nbackend = app", 8, "match by sni" },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++)
        expect_refusal(bytes_of_text(rows[i].text), rows[i].line, rows[i].words);
    expect_refusal(BYTES_LITERAL(CLUSTER "replicas = 1\0 or 2"), 2, "not a text file");
}

static void reads_utf16(void **state UNUSED) {
    static const uint16_t text[] = u"\ufeff[cluster]\r\ncredentials = /\u00e9\u9375\U0001f511\r\n";
    uint16_t swapped[ARRAY_LEN(text)];
    for (size_t i = 0; i < ARRAY_LEN(text); i++)
        swapped[i] = __builtin_bswap16(text[i]);
    for (int i = 0; i < 2; i++) {
        const struct config *config = parse(bytes_of(i ? swapped : text, sizeof text - 2));
        assert_string_equal(config->cluster.credentials.text, "/\u00e9\u9375\U0001f511");
        config_unref(config);
    }
}

static void reads_long_lines_up_to_the_limit(void **state UNUSED) {
    struct buffer text = { 0 };
    assert_true(buffer_printf(&text, WEB "[route r]\nbackend = app\nsni = first"));
    for (int i = 0; i < 20000; i++)
        assert_true(buffer_printf(&text, ", site%d.example.com", i));
    const struct config *config = parse(buffer_bytes(&text));
    assert_int_equal(config->routes[0].sni.count, 20001);
    assert_string_equal(config->routes[0].sni.items[20000].text, "site19999.example.com");
    config_unref(config);
    assert_true(buffer_printf(&text, ",%*s", CONFIG_LINE_MAX, "last"));
    expect_refusal(buffer_bytes(&text), 8, "several lines");
    buffer_free(&text);
}

static void reads_back_what_it_quotes(void **state UNUSED) {
    static const char *const paths[] = { "/plain",        "/a b ", "/a, b ; c # d",
                                         "/\"a\" 'b' \\", "/\\\"", "/\u201ca\xc2\xa0" };
    for (size_t i = 0; i < ARRAY_LEN(paths); i++) {
        struct buffer text = { 0 }, socket = { 0 };
        assert_true(buffer_printf(&socket, "unix:%s%c", paths[i], 0) &&
                    buffer_printf(&text, WEB "certificate = ") && config_quote(&text, paths[i]) &&
                    buffer_printf(&text, "\n" CLUSTER "gagents = ") &&
                    config_quote(&text, (const char *)buffer_bytes(&socket).at));
        const struct config *config = parse(buffer_bytes(&text));
        assert_string_equal(config->listeners[0].certificates.items[0].text, paths[i]);
        assert_string_equal(config->cluster.members[ROLE_GAGENT].items[0].endpoint.address.local.sun_path,
                            paths[i]);
        assert_false(config_quote(&text, "two\nlines"));
        config_unref(config);
        buffer_free(&text);
        buffer_free(&socket);
    }
}

static void gives_members_their_roles_ports(void **state UNUSED) {
    const struct config *config = parse(BYTES_LITERAL(CLUSTER "gagents = a\nhagents = a\ndagents = a"));
    for (enum role role = 0; role < (enum role)AGENT_ROLE_COUNT; role++)
        assert_int_equal(config->cluster.members[role].items[0].endpoint.port, role_default_port(role));
    config_unref(config);
}

static void lets_the_including_file_replace_cluster_keys(void **state UNUSED) {
    site_files_write("run/top.conf",
                     BYTES_LITERAL(CLUSTER "gagents = g\ninclude = ../etc/site.conf\nreplicas = 1"));
    site_files_write("etc/site.conf",
                     BYTES_LITERAL(CLUSTER "gagents = x\ngagents = y\nreplicas = 2\nhagents = h\n"
                                           "hagents = i\n" WEB "certificate = site.pem"));
    struct error error;
    const struct config *config = config_load("run/top.conf", &error);
    assert_non_null(config);
    expect_field("include", config, SECTION_CLUSTER, "gagents", "<g:7400 1>");
    expect_field("include", config, SECTION_CLUSTER, "hagents", "<h:7401 1><i:7401 1>");
    expect_field("include", config, SECTION_CLUSTER, "replicas", "1");
    assert_non_null(strstr(config->listeners[0].certificates.items[0].text, "/etc/site.pem"));
    assert_int_equal(config->path[0], '/');
    config_unref(config);
}

static void refuses_bad_includes(void **state UNUSED) {
    static const char *const rows[][2] = {
        { "missing.conf", "top.conf:2: cannot read" },
        { "top.conf", "would be read twice" },
        { "loop/a.conf", "would be read twice" },
        { "loop", "is a folder" },
        { "empty.conf", "is empty" },
        { "fifo", "not a regular file" },
        { "bad.conf", "bad.conf:3: unknown key" },
    };
    site_files_write("loop/a.conf", BYTES_LITERAL(CLUSTER "include = ../loop/a.conf"));
    site_files_write("bad.conf", BYTES_LITERAL("\n" CLUSTER "foo = 1"));
    site_files_write("empty.conf", BYTES_LITERAL(""));
    assert_int_equal(mkfifo("fifo", 0600), 0);
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        char text[64];
        struct error error;
        snprintf(text, sizeof text, CLUSTER "include = %s", rows[i][0]);
        site_files_write("top.conf", bytes_of_text(text));
        if (config_load("top.conf", &error) || !strstr(error.text, rows[i][1]))
            fail_msg("%s: %s", rows[i][0], error.text);
    }
}

static void survives_each_failed_allocation(void **state UNUSED) {
    site_files_write("top.conf", BYTES_LITERAL(CLUSTER "include = more.conf\ndagents = \"a, b\""));
    site_files_write("more.conf",
                     BYTES_LITERAL(WEB "accept_proxy = ::1\n[route r]\nhost = a\nsni = *.b\nbackend = app\n"
                                       "client_auth = none\n[route s]\nbackend = app"));
    for (unsigned successes = 0;; successes++) {
        struct error error;
        allocation_fail_after(successes);
        const struct config *config = config_load("top.conf", &error);
        bool struck = allocation_fail_stop();
        assert_true(struck == !config);
        config_unref(config);
        if (!struck)
            break;
        assert_non_null(strstr(error.text, "out of memory"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_what_people_type),
        cmocka_unit_test(names_the_line_and_the_cure),
        cmocka_unit_test(reads_utf16),
        cmocka_unit_test(reads_long_lines_up_to_the_limit),
        cmocka_unit_test(reads_back_what_it_quotes),
        cmocka_unit_test(gives_members_their_roles_ports),
        cmocka_unit_test(lets_the_including_file_replace_cluster_keys),
        cmocka_unit_test(refuses_bad_includes),
        cmocka_unit_test(survives_each_failed_allocation),
    };
    return cmocka_run_group_tests(tests, site_files_enter, site_files_leave);
}
