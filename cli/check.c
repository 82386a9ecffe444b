#include "cli/check.h"

#include <dirent.h>
#include <errno.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/trust/backend_identity.h"
#include "common/trust/credential.h"
#include "hagent/certs/loader.h"
#include "hagent/certs/sites.h"

enum { DAY = 86400, SOON = 30 * DAY };

struct report {
    time_t now;
    unsigned errors, warnings;
    X509_STORE *system_roots; /* loaded when first needed */
};

struct date_text {
    char text[32];
};

static struct date_text date_format(time_t when) {
    struct date_text out = { "?" };
    struct tm parts;
    if (gmtime_r(&when, &parts))
        strftime(out.text, sizeof out.text, "%Y-%m-%d", &parts);
    return out;
}

PRINTF_LIKE(3, 4)
static void complain(struct report *report, enum log_level level, const char *format, ...) {
    ++*(level == LEVEL_ERROR ? &report->errors : &report->warnings);
    fflush(stdout); /* keeps each complaint beside its subject when both streams go to one place */
    fputs(level == LEVEL_ERROR ? "error: " : "warning: ", stderr);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
}

/* What lives for days by design is not near its end for most of that time. */
static void check_dates(struct report *report, const char *what, const char *file, time_t starts,
                        time_t expires, const char *cure) {
    if (expires <= report->now)
        complain(report, LEVEL_ERROR, "%s: %s expired on %s; %s", file, what, date_format(expires).text,
                 cure);
    else if (starts > report->now)
        complain(report, LEVEL_ERROR, "%s: %s is not valid until %s; check this machine's clock", file, what,
                 date_format(starts).text);
    else if (expires - report->now < MIN(SOON, (expires - starts) / 3))
        complain(report, LEVEL_WARNING, "%s: %s expires soon, on %s; %s", file, what,
                 date_format(expires).text, cure);
}

static bool system_knows_issuer(struct report *report, X509 *certificate) {
    if (!report->system_roots && (report->system_roots = X509_STORE_new()))
        X509_STORE_set_default_paths(report->system_roots);
    X509_STORE_CTX *lookup = X509_STORE_CTX_new();
    X509 *issuer = NULL;
    bool known = lookup && X509_STORE_CTX_init(lookup, report->system_roots, certificate, NULL) &&
                 X509_STORE_CTX_get1_issuer(&issuer, lookup, certificate) == 1;
    X509_free(issuer);
    X509_STORE_CTX_free(lookup);
    ERR_clear_error();
    return known;
}

/* A private root looks like a missing intermediate, so this can only warn. */
static void check_chain(struct report *report, const struct site_certificate *site) {
    char issuer[256];
    if (sk_X509_num(site->chain) == 0 && X509_self_signed(site->leaf, 0) != 1 &&
        !system_knows_issuer(report, site->leaf))
        complain(
            report, LEVEL_WARNING,
            "%s: missing intermediate: the issuer %s is neither in the file nor a root that this machine "
            "trusts; unless clients have it, append it or use fullchain.pem",
            site->file, X509_NAME_oneline(X509_get_issuer_name(site->leaf), issuer, sizeof issuer));
    for (int i = 0; i < sk_X509_num(site->chain); i++)
        if (loader_time(X509_get0_notAfter(sk_X509_value(site->chain, i))) <= report->now)
            complain(report, LEVEL_WARNING, "%s: a CA in the chain has expired; get the current chain",
                     site->file);
}

static void check_secret(struct report *report, const char *path) {
    struct stat status;
    if (path && stat(path, &status) == 0 && status.st_mode & (S_IRWXO | S_IWGRP))
        complain(report, LEVEL_WARNING, "%s is open to other users; run: chmod 600 %s", path, path);
}

static void check_certificate(struct report *report, const struct site_certificate *site) {
    if (site->superseded) {
        printf("  note: %s is not served, since other certificates have taken over its names\n", site->file);
        return;
    }
    printf("  %s: %s, expires %s", site->file, site->key_kind, date_format(site->expires).text);
    if (site->staple_expires)
        printf(", stapled until %s", date_format(site->staple_expires).text);
    for (const char *const *name = site->names; *name; name++)
        printf("%s%s", name == site->names ? "\n    " : ", ", *name);
    putchar('\n');
    if (!site->names[0])
        complain(report, LEVEL_WARNING, "%s names no host; get one with a subjectAltName", site->file);
    if (!(X509_get_extended_key_usage(site->leaf) & XKU_SSL_SERVER))
        complain(report, LEVEL_WARNING, "%s is not for servers; get one with the usage serverAuth",
                 site->file);
    if (!site->by_acme || site->expires <= report->now) /* until then, the ACME client reports what fails */
        check_dates(report, "the certificate", site->file, site->starts, site->expires, "renew it");
    check_chain(report, site);
    check_secret(report, site->key_file);
    if (site->staple_problem)
        complain(report, LEVEL_WARNING, "%s.ocsp %s, and is not stapled; fetch it again", site->file,
                 site->staple_problem);
}

static void check_client_trust(struct report *report, const struct site_client_trust *trust) {
    const char *ca = trust->policy->ca.text, *crl = trust->policy->crl.text;
    if (trust->ca_expires - report->now < SOON)
        complain(report, LEVEL_WARNING, "%s: a client CA is valid only until %s; replace it", ca,
                 date_format(trust->ca_expires).text);
    if (trust->crl_expires != 0 && trust->crl_expires <= report->now)
        complain(report, LEVEL_ERROR,
                 "%s: a revocation list expired on %s, so its CA's clients are refused; fetch it again", crl,
                 date_format(trust->crl_expires).text);
    if (trust->ca_without_crl)
        complain(report, LEVEL_WARNING,
                 "%s has no list from %s, so that CA's clients are refused; append its list", crl,
                 trust->ca_without_crl);
}

static void print_endpoints(const struct config_endpoints *list) {
    for (size_t i = 0; i < list->count; i++)
        printf("%s%s", i > 0 ? ", " : "", endpoint_format(&list->items[i].endpoint).text);
    putchar('\n');
}

static void check_plain_http(struct report *report, const struct config_listener *listener) {
    if (listener->redirect_from.count == 0)
        return;
    printf("  redirects from ");
    print_endpoints(&listener->redirect_from);
    struct config_text folder = listener->acme_challenges;
    struct stat status;
    if (folder.text && (stat(folder.text, &status) != 0 || !S_ISDIR(status.st_mode)))
        complain(report, LEVEL_WARNING,
                 "%s:%u: %s is no folder here; make it on each GAgent's machine, and give it to certbot's "
                 "--webroot-path",
                 folder.place.file, folder.place.line, folder.text);
}

static void check_listeners(struct report *report, const struct config *config) {
    struct error error;
    struct sites *sites = sites_load(config, NULL, NULL, &error);
    struct site_certificate site;
    size_t next = 0;
    for (size_t i = 0; i < config->listener_count; i++) {
        const struct config_listener *listener = &config->listeners[i];
        printf("listener %s: %s on ", listener->name, listener->mode == MODE_HTTP ? "http" : "tcp");
        print_endpoints(&listener->addresses);
        check_plain_http(report, listener);
        for (; sites && sites_certificate(sites, next, &site) && site.listener == listener->name; next++)
            check_certificate(report, &site);
        for (size_t j = 0; j < listener->domains.count; j++)
            printf("  %s: by ACME from %s\n", listener->domains.items[j].text, config->acme.directory.text);
        check_secret(report, listener->key_passphrase_file.text);
    }
    struct site_problem problem;
    for (size_t i = 0; sites && sites_problem(sites, i, &problem); i++) {
        if (problem.harmless)
            printf("note: %s has no key, but newer certificates serve its names\n", problem.file);
        else
            complain(report, LEVEL_ERROR, "%s", problem.text);
    }
    struct site_client_trust trust;
    for (size_t i = 0; sites && sites_client_trust(sites, i, &trust); i++)
        check_client_trust(report, &trust);
    if (!sites)
        complain(report, LEVEL_ERROR, "%s", error.text);
    if (config->listener_count == 0)
        complain(report, LEVEL_ERROR, "%s has no listener; add a [listener NAME] section", config->path);
    sites_unref(sites);
}

static void check_acme(struct report *report, const struct config_acme *acme) {
    const struct {
        const struct config_text *file;
        int mode;
    } needs[] = { { &acme->ca, R_OK }, { &acme->eab_key_file, R_OK }, { &acme->dns_hook, X_OK } };
    for (size_t i = 0; i < ARRAY_LEN(needs); i++) {
        const struct config_text *file = needs[i].file;
        if (file->text && access(file->text, needs[i].mode) != 0)
            complain(report, LEVEL_WARNING,
                     "%s:%u: cannot %s %s: %s; the machine that runs the ACME client needs it",
                     file->place.file, file->place.line, needs[i].mode == X_OK ? "run" : "read", file->text,
                     strerror(errno));
    }
    check_secret(report, acme->eab_key_file.text);
}

static void check_backend_identity(struct report *report, const struct config_backend *backend) {
    struct config_text chain = backend->tls_certificate,
                       key = backend->tls_key.text ? backend->tls_key : chain;
    struct error error;
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context || !backend_identity_load(context, backend, &error))
        complain(report, LEVEL_ERROR, "%s", context ? error.text : "out of memory");
    else if (loader_time(X509_get0_notAfter(SSL_CTX_get0_certificate(context))) < report->now)
        complain(report, LEVEL_ERROR, "%s:%u: %s has expired; renew it", chain.place.file, chain.place.line,
                 chain.text);
    struct stat status;
    if (stat(key.text, &status) == 0 && status.st_mode & S_IRWXO)
        complain(report, LEVEL_WARNING, "%s is open to other users; run: chmod o= %s", key.text, key.text);
    SSL_CTX_free(context);
}

static void check_backend(struct report *report, const struct config_backend *backend) {
    printf("backend %s: ", backend->name);
    print_endpoints(&backend->servers);
    struct buffer page = { 0 };
    struct error error;
    if (!config_read_error_page(backend, &page, &error))
        complain(report, LEVEL_ERROR, "%s", error.text);
    buffer_free(&page);
    if (backend->tls && backend->tls_certificate.text)
        check_backend_identity(report, backend);
    if (!backend->tls || !backend->tls_ca.text)
        return;
    X509_STORE *store = X509_STORE_new();
    if (!store || !X509_STORE_load_file(store, backend->tls_ca.text))
        complain(report, LEVEL_ERROR, "%s:%u: cannot load %s: %s; name a PEM file with the servers' CA",
                 backend->tls_ca.place.file, backend->tls_ca.place.line, backend->tls_ca.text,
                 error_openssl_reason());
    X509_STORE_free(store);
}

/* Credentials are ROLE.pem and NODE.ROLE.pem. */
static void check_credential(struct report *report, const char *folder, const char *file) {
    char stem[NAME_MAX + 1];
    size_t len = strlen(file);
    if (file[0] == '.' || len < 4 || strcmp(file + len - 4, ".pem") != 0 ||
        !bytes_to_text(bytes_of(file, len - 4), stem, sizeof stem))
        return;
    char *dot = strrchr(stem, '.');
    enum role role;
    if (!role_parse(dot ? dot + 1 : stem, &role))
        return;
    if (dot)
        *dot = '\0';
    struct error error;
    struct path path;
    struct credential *credential = path_format(&path, &error, "%s/%s", folder, file)
                                        ? credential_load(folder, role, dot ? stem : NULL, &error)
                                        : NULL;
    if (!credential) {
        complain(report, LEVEL_ERROR, "%s", error.text);
        return;
    }
    const struct certified *certified = credential_certified(credential);
    printf("  %s: expires %s\n", file, date_format(certified->expires).text);
    check_dates(report, "the credential", path.text, 0, certified->expires,
                dot ? "renew it with `cssl issue`" : "renew it with `cssl init --renew`");
    credential_unref(credential);
}

/* A machine holds only its own roles' credentials, so what is absent is no fault. */
static void check_cluster(struct report *report, const struct config_cluster *cluster) {
    for (enum role role = 0; role < (enum role)AGENT_ROLE_COUNT; role++) {
        if (cluster->members[role].count > 0) {
            printf("%ss: ", role_name(role));
            print_endpoints(&cluster->members[role]);
        }
    }
    const char *folder = cluster->credentials.text;
    if (!folder)
        return;
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0) {
        complain(
            report, errno == ENOENT ? LEVEL_WARNING : LEVEL_ERROR,
            "%s:%u: cannot list %s: %s; make the credentials with `cssl init`, and let this user read them",
            cluster->credentials.place.file, cluster->credentials.place.line, folder, strerror(errno));
        return;
    }
    printf("credentials: %s\n", folder);
    for (int i = 0; i < count; i++) {
        check_credential(report, folder, entries[i]->d_name);
        free(entries[i]);
    }
    free((void *)entries);
}

int check_command(const char *config_path) {
    log_threshold = LEVEL_ERROR; /* the report says all that loading would log */
    struct report report = { .now = time(NULL) };
    struct error error;
    const struct config *config = config_load(config_path, &error);
    if (!config) {
        complain(&report, LEVEL_ERROR, "%s", error.text);
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < config->warnings.count; i++) {
        const struct config_text *warning = &config->warnings.items[i];
        complain(&report, LEVEL_WARNING, "%s:%u: %s", warning->place.file, warning->place.line,
                 warning->text);
    }
    check_listeners(&report, config);
    for (size_t i = 0; i < config->backend_count; i++)
        check_backend(&report, &config->backends[i]);
    check_acme(&report, &config->acme);
    check_cluster(&report, &config->cluster);
    printf("%s: ", config_path);
    if (report.errors > 0)
        printf("%u error%s", report.errors, report.errors == 1 ? "" : "s");
    else
        printf("ok");
    if (report.warnings > 0)
        printf(", %u warning%s", report.warnings, report.warnings == 1 ? "" : "s");
    putchar('\n');
    X509_STORE_free(report.system_roots);
    config_unref(config);
    return report.errors > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
