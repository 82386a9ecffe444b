#include "cli/check.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/check_listeners.h"
#include "common/trust/backend_identity.h"
#include "common/trust/credential.h"
#include "hagent/certs/loader.h"

static void check_acme(struct findings *findings, const struct config_acme *acme) {
    const struct {
        const struct config_text *file;
        int mode;
    } needs[] = { { &acme->ca, R_OK }, { &acme->eab_key_file, R_OK }, { &acme->dns_hook, X_OK } };
    for (size_t i = 0; i < ARRAY_LEN(needs); i++) {
        const struct config_text *file = needs[i].file;
        if (file->text && access(file->text, needs[i].mode) != 0)
            findings_add(findings, LEVEL_WARNING,
                         "%s:%u: cannot %s %s: %s; the machine that runs the ACME client needs it",
                         file->place.file, file->place.line, needs[i].mode == X_OK ? "run" : "read",
                         file->text, strerror(errno));
    }
    findings_check_secret(findings, acme->eab_key_file.text);
}

static void check_backend_identity(struct findings *findings, const struct config_backend *backend) {
    struct config_text chain = backend->tls_certificate,
                       key = backend->tls_key.text ? backend->tls_key : chain;
    struct error error;
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (!context || !backend_identity_load(context, backend, &error))
        findings_add(findings, LEVEL_ERROR, "%s", context ? error.text : "out of memory");
    else if (loader_time(X509_get0_notAfter(SSL_CTX_get0_certificate(context))) < findings->now)
        findings_add(findings, LEVEL_ERROR, "%s:%u: %s has expired; renew it", chain.place.file,
                     chain.place.line, chain.text);
    struct stat status;
    if (stat(key.text, &status) == 0 && status.st_mode & S_IRWXO)
        findings_add(findings, LEVEL_WARNING, "%s is open to other users; run: chmod o= %s", key.text,
                     key.text);
    SSL_CTX_free(context);
}

static void check_backend(struct findings *findings, const struct config_backend *backend) {
    printf("backend %s: ", backend->name);
    findings_print_endpoints(&backend->servers);
    struct buffer page = { 0 };
    struct error error;
    if (!config_read_error_page(backend, &page, &error))
        findings_add(findings, LEVEL_ERROR, "%s", error.text);
    buffer_free(&page);
    if (backend->tls && backend->tls_certificate.text)
        check_backend_identity(findings, backend);
    if (!backend->tls || !backend->tls_ca.text)
        return;
    X509_STORE *store = X509_STORE_new();
    if (!store || !X509_STORE_load_file(store, backend->tls_ca.text))
        findings_add(findings, LEVEL_ERROR, "%s:%u: cannot load %s: %s; name a PEM file with the servers' CA",
                     backend->tls_ca.place.file, backend->tls_ca.place.line, backend->tls_ca.text,
                     error_openssl_reason());
    X509_STORE_free(store);
}

/* Credentials are ROLE.pem and NODE.ROLE.pem. */
static void check_credential(struct findings *findings, const char *folder, const char *file) {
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
        findings_add(findings, LEVEL_ERROR, "%s", error.text);
        return;
    }
    const struct certified *certified = credential_certified(credential);
    printf("  %s: expires %s\n", file, findings_date(certified->expires).text);
    findings_check_dates(findings, "the credential", path.text, 0, certified->expires,
                         dot ? "renew it with `cssl issue`" : "renew it with `cssl init --renew`");
    credential_unref(credential);
}

/* A machine holds only its own roles' credentials, so what is absent is no fault. */
static void check_cluster(struct findings *findings, const struct config_cluster *cluster) {
    for (enum role role = 0; role < (enum role)AGENT_ROLE_COUNT; role++) {
        if (cluster->members[role].count > 0) {
            printf("%ss: ", role_name(role));
            findings_print_endpoints(&cluster->members[role]);
        }
    }
    const char *folder = cluster->credentials.text;
    if (!folder)
        return;
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0) {
        findings_add(
            findings, errno == ENOENT ? LEVEL_WARNING : LEVEL_ERROR,
            "%s:%u: cannot list %s: %s; make the credentials with `cssl init`, and let this user read them",
            cluster->credentials.place.file, cluster->credentials.place.line, folder, strerror(errno));
        return;
    }
    printf("credentials: %s\n", folder);
    for (int i = 0; i < count; i++) {
        check_credential(findings, folder, entries[i]->d_name);
        free(entries[i]);
    }
    free((void *)entries);
}

int check_command(const char *config_path) {
    log_threshold = LEVEL_ERROR; /* the report says all that loading would log */
    struct findings findings = { .now = time(NULL) };
    struct error error;
    const struct config *config = config_load(config_path, &error);
    if (!config) {
        findings_add(&findings, LEVEL_ERROR, "%s", error.text);
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < config->warnings.count; i++) {
        const struct config_text *warning = &config->warnings.items[i];
        findings_add(&findings, LEVEL_WARNING, "%s:%u: %s", warning->place.file, warning->place.line,
                     warning->text);
    }
    check_listeners(&findings, config_path);
    for (size_t i = 0; i < config->backend_count; i++)
        check_backend(&findings, &config->backends[i]);
    check_acme(&findings, &config->acme);
    check_cluster(&findings, &config->cluster);
    printf("%s: ", config_path);
    if (findings.errors > 0)
        printf("%u error%s", findings.errors, findings.errors == 1 ? "" : "s");
    else
        printf("ok");
    if (findings.warnings > 0)
        printf(", %u warning%s", findings.warnings, findings.warnings == 1 ? "" : "s");
    putchar('\n');
    config_unref(config);
    return findings.errors > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
