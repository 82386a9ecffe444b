#include "tests/unit/support/unit.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hagent/certs/sites.h"
#include "tests/unit/support/site_files.h"

static const struct config *parse(const char *keys, struct error *error) {
    char text[1024];
    snprintf(text, sizeof text,
             "[backend app]\nserver = a:1\n[listener web]\naddress = :1\nbackend = app\n%s", keys);
    return config_parse(bytes_of_text(text), "cssl.conf", error);
}

static struct sites *load(const char *keys, struct error *error) {
    const struct config *config = parse(keys, error);
    struct sites *sites = config ? sites_load(config, NULL, NULL, error) : NULL;
    config_unref(config);
    return sites;
}

/* `want` is each certificate's first name and the length of its chain, or "!" and words of the error, or "?"
 * and words of a problem that did not keep a.test from loading. */
static void expect(const char *row, const char *keys, const char *want) {
    struct error error = { "" };
    struct sites *sites = load(keys, &error);
    struct buffer got = { 0 };
    struct site_certificate site;
    for (size_t i = 0; sites && sites_certificate(sites, i, &site); i++)
        assert_true(buffer_printf(&got, "%s%s+%d", i ? " " : "", site.names[0], sk_X509_num(site.chain)));
    struct site_problem problem = { .text = "" };
    bool troubled = sites && sites_problem(sites, 0, &problem) && !problem.harmless;
    if (want[0] == '?' ? !troubled || !strstr(problem.text, want + 1) ||
                             !bytes_equal(buffer_bytes(&got), BYTES_LITERAL("a.test+1"))
        : want[0] == '!' ? sites || !strstr(error.text, want + 1) || !strstr(error.text, "cssl.conf:")
                         : troubled || !bytes_equal(buffer_bytes(&got), bytes_of_text(want)))
        fail_msg("%s: wanted %s, got %.*s%s", row, want, BYTES_PRINT(buffer_bytes(&got)), error.text);
    buffer_free(&got);
    sites_unref(sites);
}

static void finds_the_leaf_by_its_key(void **state UNUSED) {
    static const char *const rows[][2] = {
        { "AIa", "a.test+1" },
        { "aAI", "a.test+1" },
        { "RIAa", "a.test+2" },
        { "PtAI", "a.test+1" },
        { "AIIRIa", "a.test+2" },
        { "{Bag Attributes\n  id: 1\n}A{subject=CN = x\n\n}I{# key\n}a{bye}", "a.test+1" },
        { "\xef\xbb\xbf"
          "A\xef\xbb\xbfI\xef\xbb\xbf"
          "a",
          "a.test+1" },
        { "BAISa", "a.test+1" },
        { "ABIba", "a.test+1 b.test+1" },
        { "Ss", "s.test+0" },
        { "Xx", "a.test+0" },
        { "AIb", "!site.pem does not match the certificate in" },
        { "AIRr", "!does not match" },
        { "AI", "!no key matches" },
        { "a", "!holds no certificate" },
        { "", "!site.pem is empty" },
        { "{<html>404</html>}", "!site.pem is not a certificate or key" },
        { "{0123}", "!PKCS#12" },
        { "{\n\n-----BEGIN CERTIFICATE-----\nMIIB\n}Aa", "!site.pem:3: the CERTIFICATE is cut off" },
        { "Aa{-----BEGIN CERTIFICATE-----\nMIIB}", "!cut off" },
        { "Aa{MIIB\n-----END CERTIFICATE-----}", "!lost its BEGIN line" },
        { "{-----BEGIN CERTIFICATE-----\nMI*B\n-----END CERTIFICATE-----}",
          "!site.pem:1: the CERTIFICATE is damaged" },
        { "{-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----}", "!is damaged" },
        { "A{-----BEGIN PRIVATE KEY-----\nMIIB\n-----END PRIVATE KEY-----}", "!the PRIVATE KEY is damaged" },
        { "{-----BEGIN PKCS7-----\nMIIB\n-----END PKCS7-----}", "!openssl pkcs7" },
        { "Ae", "!add key_passphrase_file" },
        { "Al", "!add key_passphrase_file" },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        site_files_write_recipe("site.pem", rows[i][0]);
        expect(rows[i][0], "certificate = site.pem", rows[i][1]);
    }
}

static void reads_any_line_ends(void **state UNUSED) {
    static const char *const ends[] = { "\r\n", "\r",  "\r\r\n", " \t\n", "\n    ",
                                        "\n\n", "\\n", " ",      "",      "\xc2\xa0\n" };
    struct buffer clean = { 0 };
    site_files_compose(&clean, "AIa");
    for (size_t i = 0; i < ARRAY_LEN(ends); i++) {
        struct buffer text = { 0 };
        for (const uint8_t *at = clean.data; at < clean.data + clean.end; at++)
            assert_true(buffer_append(&text, *at == '\n' ? bytes_of_text(ends[i]) : bytes_of(at, 1)));
        site_files_write("site.pem", buffer_bytes(&text));
        expect(ends[i], "certificate = site.pem", "a.test+1");
        buffer_free(&text);
    }
    buffer_free(&clean);
}

static void write_der(const char *path, const char *recipe) {
    struct buffer text = { 0 };
    site_files_compose(&text, recipe);
    BIO *in = BIO_new_mem_buf(text.data, (int)text.end);
    char *label, *header;
    uint8_t *der;
    long len;
    assert_true(PEM_read_bio(in, &label, &header, &der, &len));
    site_files_write(path, bytes_of(der, (size_t)len));
    OPENSSL_free(label);
    OPENSSL_free(header);
    OPENSSL_free(der);
    BIO_free(in);
    buffer_free(&text);
}

static void reads_der(void **state UNUSED) {
    write_der("site.cer", "A");
    site_files_write("pass", BYTES_LITERAL("open sesame"));
    for (const char *const *key = (const char *const[]){ "a", "t", "e", NULL }; *key; key++) {
        write_der("site.key", *key);
        expect(*key, "certificate = site.cer\nkey_passphrase_file = pass", "a.test+0");
    }
}

static void gathers_files_folders_and_globs(void **state) {
#define CERTBOT                                                                                         \
    "live/README={hi} live/a/README={hi} live/a/cert.pem=A live/a/chain.pem=I live/a/fullchain.pem=AI " \
    "live/a/privkey.pem=a live/b/cert.pem=B live/b/chain.pem=I live/b/fullchain.pem=BI live/b/privkey.pem=b"
    static const struct {
        const char *files, *keys, *want;
    } rows[] = {
        { "s.crt=AI s.key=a", "certificate = s.crt", "a.test+1" },
        { "s.crt=AI s.crt.key=a", "certificate = s.crt", "a.test+1" },
        { "s-cert.pem=AI s-key.pem=a", "certificate = s-cert.pem", "a.test+1" },
        { "cert.pem=AI key.pem=a", "certificate = cert.pem", "a.test+1" },
        { "d/S.CRT=AI d/S.KEY=a", "certificate = d", "a.test+1" },
        { "1=AI 2=BI 3=b 4=a", "certificate = 1, 2\nkey = 3, 4", "a.test+1 b.test+1" },
        { "c/1.pem=AI c/2.pem=BI k/x.key=b k/y.key=w k/z.key=a", "certificate = c\nkey = k",
          "a.test+1 b.test+1" },
        { "s.pem=AIa", "certificate = s.pem\nkey = s.pem", "a.test+1" },
        { CERTBOT, "certificate = live", "a.test+1 b.test+1" },
        { CERTBOT, "certificate = live/b/", "b.test+1" },
        { CERTBOT, "certificate = live/*", "a.test+1 b.test+1" },
        { CERTBOT, "certificate = live/*/*", "a.test+1 b.test+1" },
        { CERTBOT, "certificate = live/*/fullchain.pem", "a.test+1 b.test+1" },
        { CERTBOT, "certificate = \"live/{b,a}/fullchain.pem\"", "b.test+1 a.test+1" },
        { "d/a_ecc/a.cer=A d/a_ecc/a.key=a d/a_ecc/ca.cer=I d/a_ecc/fullchain.cer=AI d/a_ecc/a.conf={x}",
          "certificate = d", "a.test+1" },
        { "d/tls.crt=WI d/tls.key=w d/ca.crt=R d/ca.key=r d/..data/tls.crt={x} d/._tls.crt={x} "
          "d/tls.crt.bak={x} d/dh.pem=P",
          "certificate = d", "*.w.test+1" },
        { "d/s.crt=S d/s.key=s", "certificate = d", "s.test+0" },
        { "d/a.pem=AIa d/peer.pem=S", "certificate = d", "a.test+1" },
        { "s.pem=Ae p={open_sesame}", "certificate = s.pem\nkey_passphrase_file = p",
          "!does not open the key" },
        { "s.pem=Al p={open_sesame}", "certificate = s.pem\nkey_passphrase_file = p",
          "!does not open the key" },
        { "s.pem=Ae p={\n}", "certificate = s.pem\nkey_passphrase_file = p", "!is empty" },
        { "d/a.pem=AIa d/junk.pem={junk}", "certificate = d", "?d/junk.pem is not a certificate" },
        { "d/a.pem=AIa d/b.crt=BI d/b.key=w", "certificate = d",
          "?d/b.key does not match the certificate in" },
        { "d/a.pem=AIa d/s.crt=S d/s.key=w", "certificate = d", "?d/s.key does not match" },
        { "d/a.pem=AIa d/b.crt=BI", "certificate = d", "?no key matches the certificate in" },
        { "d/b.crt=BI", "certificate = d", "!no key matches the certificate in" },
        { "d/a.pem=AIa e/b.crt=BI", "certificate = d, e", "?no key matches the certificate in" },
        { "c/1.pem=AI k/a.key=a k/junk.key={x}", "certificate = c\nkey = k", "?junk.key is not" },
        { "d/cert1.pem=O d/privkey1.pem=o d/cert2.pem=BI d/privkey2.pem=b", "certificate = d",
          "a.test+0 b.test+1" },
        { "d/a.pem=AIa d/old.crt=X d/cert-1700000000.pem=", "certificate = d", "a.test+1" },
        { "d/a.pem=AIa d/b.pem=", "certificate = d", "?b.pem is empty" },
        { "s.crt=AI k=b", "certificate = s.crt\nkey = k", "!/k does not match the certificate in" },
        { "s.pem=AIa k=b", "certificate = s.pem\nkey = k", "!cssl.conf:7: the key in" },
        { "s.crt=AI", "certificate = s.crt\nkey = s.crt", "!holds no private key" },
        { "s.crt=AI", "certificate = s.crt\nkey = nosuch:id=1?pin-value=1234",
          "!nosuch:id=1: it cannot be opened" },
        { "d/chain.pem=I", "certificate = d", "!no site's certificate" },
        { "d/notes.txt={x}", "certificate = d", "!nothing is found" },
        { "", "certificate = *.pem", "!nothing is found" },
        { "", "certificate = s.pem", "!No such file" },
        { "", "", "!cssl.conf:3: [listener web] has no certificate" },
        { "s.pem=AIa", "certificate = s.pem\ndefault_name = b.test", "!change default_name" },
        { "s.pem=AIa ca=r", "certificate = s.pem\nclient_auth = required\nclient_ca = ca", "!cssl.conf:8: " },
        { "s.pem=AIa ca=R", "certificate = s.pem\nclient_auth = required\nclient_ca = ca\nclient_crl = ca",
          "!holds no revocation list" },
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        assert_int_equal(site_files_leave(state) || site_files_enter(state), 0);
        char *files = strdup(rows[i].files), *rest = files;
        for (char *file; (file = strsep(&rest, " ")) && *file;) {
            const char *path = strsep(&file, "=");
            site_files_write_recipe(path, file);
        }
        free(files);
        expect(rows[i].files, rows[i].keys, rows[i].want);
    }
}

static void opens_encrypted_keys(void **state UNUSED) {
    static const char *const passphrases[] = { "open sesame", "open sesame\n",
                                               "\xef\xbb\xbfopen sesame\r\nmore\r\n" };
    for (size_t i = 0; i < 2 * ARRAY_LEN(passphrases); i++) {
        site_files_write_recipe("site.pem", i % 2 ? "Ae" : "Al");
        site_files_write("pass", bytes_of_text(passphrases[i / 2]));
        expect(passphrases[i / 2], "certificate = site.pem\nkey_passphrase_file = pass", "a.test+0");
    }
}

struct pair {
    SSL *client, *server;
};

static struct pair pair_new(struct sites *sites, const char *name, const char *groups) {
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    struct pair pair = { SSL_new(context), sites_new_ssl(sites, BYTES_LITERAL("web")) };
    SSL_CTX_free(context);
    BIO *near, *far;
    assert_true(BIO_new_bio_pair(&near, 0, &far, 0) && SSL_set_tlsext_host_name(pair.client, name) &&
                SSL_set1_groups_list(pair.client, groups));
    SSL_set_bio(pair.client, near, near);
    SSL_set_bio(pair.server, far, far);
    return pair;
}

/* One flight each way. Whether the server has finished. */
static bool pair_exchange(struct pair pair) {
    SSL_connect(pair.client);
    return SSL_do_handshake(pair.server) == 1;
}

static void pair_free(struct pair pair) {
    SSL_free(pair.client);
    SSL_free(pair.server);
    ERR_clear_error();
}

static int days_left_for(struct sites *sites, const char *name) {
    struct pair pair = pair_new(sites, name, "X25519");
    assert_true(!pair_exchange(pair) && pair_exchange(pair));
    const ASN1_TIME *end = X509_get0_notAfter(SSL_get0_peer_certificate(pair.client));
    int days, seconds;
    assert_true(ASN1_TIME_diff(&days, &seconds, NULL, end));
    pair_free(pair);
    return days + (seconds > 0);
}

static void takes_the_best_key_share_without_a_retry(void **state UNUSED) {
    static const char *const rows[][2] = {
        { "P-256:X25519", "secp256r1" },
#if OPENSSL_VERSION_PREREQ(3, 5)
        { "*X25519:*X25519MLKEM768", "X25519MLKEM768" },
        { "*X25519:X25519MLKEM768", "x25519" },
#endif
    };
    site_files_write_recipe("site.pem", "Aa");
    struct sites *sites = load("certificate = site.pem", &(struct error){ 0 });
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct pair pair = pair_new(sites, "a.test", rows[i][0]);
        assert_true(!pair_exchange(pair) && pair_exchange(pair));
        assert_string_equal(SSL_group_to_name(pair.server, (int)SSL_get_negotiated_group(pair.server)),
                            rows[i][1]);
        pair_free(pair);
    }
    sites_unref(sites);
}

static void follows_a_name_that_changes_after_a_retry(void **state UNUSED) {
    site_files_write_recipe("site.pem", "AaBb");
    struct sites *sites =
        load("certificate = site.pem\n[route r]\nsni = b.test\nclient_auth = required\nclient_ca = site.pem",
             &(struct error){ 0 });
    static const char *const names[] = { "a.test", "b.test" };
    for (int guarded_last = 0; guarded_last < 2; guarded_last++) {
        struct pair pair = pair_new(sites, names[!guarded_last], "P-521:X25519");
        assert_false(pair_exchange(pair));
        assert_true(SSL_set_tlsext_host_name(pair.client, names[guarded_last]));
        assert_false(pair_exchange(pair));
        assert_int_equal(pair_exchange(pair), !guarded_last);
        pair_free(pair);
    }
    sites_unref(sites);
}

static void serves_the_renewal_of_two_with_one_name(void **state UNUSED) {
    static const struct {
        const char *recipe;
        int days;
    } rows[] = { { "XxOoAa", 90 }, { "AaOoXx", 90 }, { "XxOo", 10 } };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        site_files_write_recipe("site.pem", rows[i].recipe);
        struct sites *sites = load("certificate = site.pem", &(struct error){ 0 });
        assert_int_equal(days_left_for(sites, "a.test"), rows[i].days);
        assert_int_equal(days_left_for(sites, "unknown.test"), rows[i].days);
        assert_null(sites_new_ssl(sites, BYTES_LITERAL("other")));
        sites_unref(sites);
    }
}

static void notices_what_would_read_differently(void **state UNUSED) {
    static const struct {
        const char *path, *recipe; /* without a recipe, the file is removed */
        bool stale;
    } rows[] = {
        { "d/access.log", "{x}", false }, { "d/.a.crt.swp", "{x}", false }, { "d/a.crt", "AI ", true },
        { "d/a.key", "a ", true },        { "d/a.crt.ocsp", "{x}", true },  { "d/new/b.pem", "BIb", true },
        { "d/new/b.pem", NULL, true },    { "g/2.pem", "Ss", true },        { "ca", "RI", true },
        { "pass", "{other one}", true },
    };
    static const char *const files[][2] = {
        { "d/a.crt", "AI" }, { "d/a.key", "a" }, { "g/1.pem", "Ww" }, { "ca", "R" }, { "pass", "{x}" }
    };
    for (size_t i = 0; i < ARRAY_LEN(files); i++)
        site_files_write_recipe(files[i][0], files[i][1]);
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        struct sites *sites = load(
            "certificate = d, g/*.pem\nclient_auth = optional\nclient_ca = ca\nkey_passphrase_file = pass",
            &(struct error){ 0 });
        assert_false(sites_stale(sites));
        if (rows[i].recipe)
            site_files_write_recipe(rows[i].path, rows[i].recipe);
        else
            assert_int_equal(unlink(rows[i].path), 0);
        if (sites_stale(sites) != rows[i].stale)
            fail_msg("row %zu: %s", i, rows[i].path);
        sites_unref(sites);
    }
}

static void a_folder_that_cannot_be_read_fails_alone(void **state UNUSED) {
    enum { NOBODY = 65534 };
    uid_t own = geteuid();
    assert_true(own != 0 || (chown(".", NOBODY, NOBODY) == 0 && seteuid(NOBODY) == 0));
    site_files_write_recipe("d/a/site.pem", "AIa");
    site_files_write_recipe("d/b/site.pem", "BIb");
    struct error error;
    struct sites *before = load("certificate = d", &error);
    assert_int_equal(chmod("d/b", 0), 0);
    expect("folder", "certificate = d", "?d/b");
    expect("glob", "certificate = d/*/*.pem", "?d/b");
    const struct config *config = parse("certificate = d", &error);
    struct sites *after = sites_reload(before, config, &error);
    struct site_certificate kept;
    assert_true(sites_certificate(after, 1, &kept) && strcmp(kept.names[0], "b.test") == 0);
    assert_true(chmod("d/b", 0700) == 0 && sites_stale(after) && seteuid(own) == 0);
    sites_unref(before);
    sites_unref(after);
    config_unref(config);
}

static void survives_each_failed_allocation(void **state UNUSED) {
    static const char *const files[][2] = { { "d/a.crt", "AI" }, { "d/a.key", "a" }, { "g/1.pem", "WI" },
                                            { "k", "w" },        { "ca", "R" },      { "pass", "{x}" } };
    for (size_t i = 0; i < ARRAY_LEN(files); i++)
        site_files_write_recipe(files[i][0], files[i][1]);
    struct error error;
    const struct config *config =
        config_parse(BYTES_LITERAL("[backend app]\nserver = a:1\n[listener web]\naddress = :1\nbackend = "
                                   "app\ncertificate = d, g/*.pem\n"
                                   "key = k\nkey_passphrase_file = pass\n[route r]\nsni = a\nclient_auth = "
                                   "required\nclient_ca = ca"),
                     "cssl.conf", &error);
    for (unsigned successes = 0;; successes++) {
        allocation_fail_after(successes);
        struct sites *sites = sites_load(config, NULL, NULL, &error);
        bool struck = allocation_fail_stop();
        assert_true(struck == !sites);
        sites_unref(sites);
        if (!struck)
            break;
        assert_non_null(strstr(error.text, "out of memory"));
    }
    config_unref(config);
}

#define IN_A_FOLDER(test) cmocka_unit_test_setup_teardown(test, site_files_enter, site_files_leave)

int main(void) {
    log_threshold = LEVEL_ERROR;
    const struct CMUnitTest tests[] = {
        IN_A_FOLDER(finds_the_leaf_by_its_key),
        IN_A_FOLDER(reads_any_line_ends),
        IN_A_FOLDER(reads_der),
        IN_A_FOLDER(gathers_files_folders_and_globs),
        IN_A_FOLDER(opens_encrypted_keys),
        IN_A_FOLDER(takes_the_best_key_share_without_a_retry),
        IN_A_FOLDER(follows_a_name_that_changes_after_a_retry),
        IN_A_FOLDER(serves_the_renewal_of_two_with_one_name),
        IN_A_FOLDER(notices_what_would_read_differently),
        IN_A_FOLDER(a_folder_that_cannot_be_read_fails_alone),
        IN_A_FOLDER(survives_each_failed_allocation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
