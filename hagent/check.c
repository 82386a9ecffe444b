#include "hagent/check.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/config/findings.h"
#include "hagent/certs/loader.h"

static X509_STORE *system_roots; /* loaded when first needed */

static bool system_knows_issuer(X509 *certificate) {
    if (!system_roots && (system_roots = X509_STORE_new()))
        X509_STORE_set_default_paths(system_roots);
    X509_STORE_CTX *lookup = X509_STORE_CTX_new();
    X509 *issuer = NULL;
    bool known = lookup && X509_STORE_CTX_init(lookup, system_roots, certificate, NULL) &&
                 X509_STORE_CTX_get1_issuer(&issuer, lookup, certificate) == 1;
    X509_free(issuer);
    X509_STORE_CTX_free(lookup);
    ERR_clear_error();
    return known;
}

/* A private root looks like a missing intermediate, so this can only warn. */
static void check_chain(struct findings *findings, const struct site_certificate *site) {
    char issuer[256];
    if (sk_X509_num(site->chain) == 0 && X509_self_signed(site->leaf, 0) != 1 &&
        !system_knows_issuer(site->leaf))
        findings_add(
            findings, LEVEL_WARNING,
            "%s: missing intermediate: the issuer %s is neither in the file nor a root that this machine "
            "trusts; unless clients have it, append it or use fullchain.pem",
            site->file, X509_NAME_oneline(X509_get_issuer_name(site->leaf), issuer, sizeof issuer));
    for (int i = 0; i < sk_X509_num(site->chain); i++)
        if (loader_time(X509_get0_notAfter(sk_X509_value(site->chain, i))) <= findings->now)
            findings_add(findings, LEVEL_WARNING, "%s: a CA in the chain has expired; get the current chain",
                         site->file);
}

static void check_certificate(struct findings *findings, const struct site_certificate *site) {
    if (site->superseded) {
        printf("  note: %s is not served, since other certificates have taken over its names\n", site->file);
        return;
    }
    printf("  %s: %s, expires %s", site->file, site->key_kind, findings_date(site->expires).text);
    if (site->staple_expires)
        printf(", stapled until %s", findings_date(site->staple_expires).text);
    for (const char *const *name = site->names; *name; name++)
        printf("%s%s", name == site->names ? "\n    " : ", ", *name);
    putchar('\n');
    if (!site->names[0])
        findings_add(findings, LEVEL_WARNING, "%s names no host; get one with a subjectAltName", site->file);
    if (!(X509_get_extended_key_usage(site->leaf) & XKU_SSL_SERVER))
        findings_add(findings, LEVEL_WARNING, "%s is not for servers; get one with the usage serverAuth",
                     site->file);
    if (!site->by_acme || site->expires <= findings->now) /* until then, the ACME client reports what fails */
        findings_check_dates(findings, "the certificate", site->file, site->starts, site->expires,
                             "renew it");
    check_chain(findings, site);
    findings_check_secret(findings, site->key_file);
    if (site->staple_problem)
        findings_add(findings, LEVEL_WARNING, "%s.ocsp %s, and is not stapled; fetch it again", site->file,
                     site->staple_problem);
}

static void check_client_trust(struct findings *findings, const struct site_client_trust *trust) {
    const char *ca = trust->policy->ca.text, *crl = trust->policy->crl.text;
    if (trust->ca_expires - findings->now < FINDINGS_SOON)
        findings_add(findings, LEVEL_WARNING, "%s: a client CA is valid only until %s; replace it", ca,
                     findings_date(trust->ca_expires).text);
    if (trust->crl_expires != 0 && trust->crl_expires <= findings->now)
        findings_add(findings, LEVEL_ERROR,
                     "%s: a revocation list expired on %s, so its CA's clients are refused; fetch it again",
                     crl, findings_date(trust->crl_expires).text);
    if (trust->ca_without_crl)
        findings_add(findings, LEVEL_WARNING,
                     "%s has no list from %s, so that CA's clients are refused; append its list", crl,
                     trust->ca_without_crl);
}

static void check_plain_http(struct findings *findings, const struct config_listener *listener) {
    if (listener->redirect_from.count == 0)
        return;
    printf("  redirects from ");
    findings_print_endpoints(&listener->redirect_from);
    struct config_text folder = listener->acme_challenges;
    struct stat status;
    if (folder.text && (stat(folder.text, &status) != 0 || !S_ISDIR(status.st_mode)))
        findings_add(
            findings, LEVEL_WARNING,
            "%s:%u: %s is no folder here; make it on each GAgent's machine, and give it to certbot's "
            "--webroot-path",
            folder.place.file, folder.place.line, folder.text);
}

static void check_listeners(struct findings *findings, const struct config *config) {
    struct error error;
    struct sites *sites = sites_load(config, NULL, NULL, &error);
    struct site_certificate site;
    size_t next = 0;
    for (size_t i = 0; i < config->listener_count; i++) {
        const struct config_listener *listener = &config->listeners[i];
        printf("listener %s: %s on ", listener->name, listener->mode == MODE_HTTP ? "http" : "tcp");
        findings_print_endpoints(&listener->addresses);
        check_plain_http(findings, listener);
        for (; sites && sites_certificate(sites, next, &site) && site.listener == listener->name; next++)
            check_certificate(findings, &site);
        for (size_t j = 0; j < listener->domains.count; j++)
            printf("  %s: by ACME from %s\n", listener->domains.items[j].text, config->acme.directory.text);
        findings_check_secret(findings, listener->key_passphrase_file.text);
    }
    struct site_problem problem;
    for (size_t i = 0; sites && sites_problem(sites, i, &problem); i++) {
        if (problem.harmless)
            printf("note: %s has no key, but newer certificates serve its names\n", problem.file);
        else
            findings_add(findings, LEVEL_ERROR, "%s", problem.text);
    }
    struct site_client_trust trust;
    for (size_t i = 0; sites && sites_client_trust(sites, i, &trust); i++)
        check_client_trust(findings, &trust);
    if (!sites)
        findings_add(findings, LEVEL_ERROR, "%s", error.text);
    if (config->listener_count == 0)
        findings_add(findings, LEVEL_ERROR, "%s has no listener; add a [listener NAME] section",
                     config->path);
    sites_unref(sites);
}

int hagent_check(const char *config_path) {
    log_threshold = LEVEL_ERROR; /* the findings say all that loading would log */
    struct findings findings = { .now = time(NULL) };
    struct error error;
    const struct config *config = config_load(config_path, &error);
    if (config)
        check_listeners(&findings, config);
    else
        findings_add(&findings, LEVEL_ERROR, "%s", error.text);
    X509_STORE_free(system_roots);
    config_unref(config);
    return findings.errors > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
