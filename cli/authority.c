#include "cli/authority.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/base/clock.h"

enum { AUTHORITY_DAYS = 50 * 365 };

struct authority {
    const char *folder;
    struct path certificate_path, key_path;
    X509 *certificate;
    EVP_PKEY *key;
};

static const struct certificate_extension authority_extensions[] = {
    { NID_basic_constraints, "critical,CA:TRUE,pathlen:0" },
    { NID_key_usage, "critical,keyCertSign" },
    { NID_subject_key_identifier, "hash" },
    { 0 },
};

static const struct certificate_extension member_extensions[] = {
    { NID_basic_constraints, "critical,CA:FALSE" },
    { NID_key_usage, "critical,digitalSignature" },
    { NID_ext_key_usage, "serverAuth,clientAuth" },
    { NID_authority_key_identifier, "keyid" },
    { 0 },
};

static bool authority_locate(struct authority *authority, const char *folder, struct error *error) {
    *authority = (struct authority){ .folder = folder };
    return path_format(&authority->certificate_path, error, "%s/ca.pem", folder) &&
           path_format(&authority->key_path, error, "%s/ca.key", folder);
}

static void authority_close(struct authority *authority) {
    X509_free(authority->certificate);
    EVP_PKEY_free(authority->key);
}

static bool authority_open(struct authority *authority, const char *folder, struct error *error) {
    if (!authority_locate(authority, folder, error))
        return false;
    if (!file_exists(authority->key_path.text))
        return error_set(error, "%s has no ca.key; run this where `cssl init` made the folder", folder);
    authority->key = certificate_load_key(authority->key_path.text, error);
    STACK_OF(X509) *trusted =
        authority->key ? certificate_load_all(authority->certificate_path.text, error) : NULL;
    if (!trusted)
        return false;
    for (int i = 0; !authority->certificate && i < sk_X509_num(trusted); i++)
        if (X509_check_private_key(sk_X509_value(trusted, i), authority->key) == 1)
            authority->certificate = sk_X509_delete(trusted, i);
    sk_X509_pop_free(trusted, X509_free);
    return authority->certificate ||
           error_set(error, "%s is not the key of %s; restore both from the same backup",
                     authority->key_path.text, authority->certificate_path.text);
}

/* The time of issue also keeps the names of two clusters' CAs apart. */
static bool mint(struct certificate_order order, const char *unit, const char *name, X509 **certificate,
                 EVP_PKEY **key, struct error *error) {
    char now[24];
    (void)snprintf(now, sizeof now, "%" PRIu64, clock_read_us(CLOCK_REALTIME));
    X509_NAME *subject = X509_NAME_new();
    order.subject = subject;
    bool ok = subject && certificate_name_add(subject, NID_organizationName, "C-SSL") &&
              certificate_name_add(subject, NID_organizationalUnitName, unit) &&
              (!name || certificate_name_add(subject, NID_commonName, name)) &&
              certificate_name_add(subject, NID_serialNumber, now);
    ok = ok ? certificate_mint(&order, certificate, key, error)
            : error_set(error, "cannot make a certificate: %s", error_openssl_reason());
    X509_NAME_free(subject);
    return ok;
}

static bool issue(const struct authority *authority, const char *node, enum role role, unsigned days,
                  bool replace, struct error *error) {
    struct certificate_order order = {
        .days = days,
        .extensions = member_extensions,
        .issuer = authority->certificate,
        .issuer_key = authority->key,
    };
    X509 *certificate = NULL;
    EVP_PKEY *key = NULL;
    struct path path;
    bool ok = certificate_path(&path, authority->folder, role, node, error) &&
              mint(order, role_name(role), node, &certificate, &key, error) &&
              certificate_store(path.text, certificate, key, replace, error);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return ok;
}

static bool issue_shared(const struct authority *authority, unsigned days, bool replace,
                         struct error *error) {
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (!issue(authority, NULL, role, days, replace, error))
            return false;
    return true;
}

static bool absent(const struct path *path, struct error *error) {
    return !file_exists(path->text) ||
           error_set(error,
                     "%s exists already; choose an empty folder, or add --renew to make new "
                     "credentials under the same CA",
                     path->text);
}

static bool folder_unused(const struct authority *authority, struct error *error) {
    bool unused = absent(&authority->certificate_path, error) && absent(&authority->key_path, error);
    struct path path;
    for (enum role role = 0; unused && role < ROLE_COUNT; role++)
        unused = certificate_path(&path, authority->folder, role, NULL, error) && absent(&path, error);
    return unused;
}

bool authority_create(const char *folder, unsigned days, struct error *error) {
    struct authority authority;
    struct certificate_order order = { .days = AUTHORITY_DAYS, .extensions = authority_extensions };
    bool ok = authority_locate(&authority, folder, error) && folder_create(folder, 0755, error) &&
              folder_unused(&authority, error) &&
              mint(order, "cluster CA", NULL, &authority.certificate, &authority.key, error) &&
              certificate_store(authority.key_path.text, NULL, authority.key, false, error) &&
              certificate_store(authority.certificate_path.text, authority.certificate, NULL, false, error) &&
              issue_shared(&authority, days, false, error);
    authority_close(&authority);
    return ok;
}

bool authority_renew(const char *folder, unsigned days, struct error *error) {
    struct authority authority;
    bool ok = authority_open(&authority, folder, error) && issue_shared(&authority, days, true, error);
    authority_close(&authority);
    return ok;
}

bool authority_issue(const char *folder, const char *node, enum role role, unsigned days,
                     struct error *error) {
    if (!node_name_valid(node))
        return error_set(error,
                         "\"%s\" cannot name a node; use up to 64 letters, digits, dots, hyphens and "
                         "underscores",
                         node);
    struct authority authority;
    bool ok = authority_open(&authority, folder, error) && issue(&authority, node, role, days, true, error);
    authority_close(&authority);
    return ok;
}
