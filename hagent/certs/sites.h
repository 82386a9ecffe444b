/* The certificates, keys and client-certificate policies of every listener, ready for handshakes.
 * A set is immutable, and threads share it by reference. */
#pragma once

#include <openssl/ssl.h>

#include "common/config/config.h"

struct sites;

/* `tune` is called for each SSL_CTX that is made, after our own settings. It may be NULL. */
struct sites *sites_load(const struct config *config, void (*tune)(SSL_CTX *, void *), void *context,
                         struct error *error);
/* The same for a server that is running. It parses only the files that have changed since `previous`, and
 * keeps the certificates of files that have gone bad. With the very config of `previous`, no file makes it
 * fail. */
struct sites *sites_reload(const struct sites *previous, const struct config *config, struct error *error);
struct sites *sites_ref(struct sites *sites);
void sites_unref(struct sites *sites); /* accepts NULL */

/* Whether any file, folder or glob that went into the set would now read differently. It may block. */
bool sites_stale(const struct sites *sites);

/* A server-side SSL without BIOs. It picks certificate, staple, ALPN and client-certificate policy by itself,
 * and resumes only a session made under the same listener, name and policy. The caller keeps a reference to
 * the set until the SSL is freed, and owns its app data. NULL if the listener is unknown or memory is short.
 */
SSL *sites_new_ssl(struct sites *sites, struct bytes listener);

struct site_certificate {
    const char *listener, *file;
    const char *const *names; /* ends with NULL */
    const char *key_kind;     /* such as "ECDSA P-256" */
    time_t expires;
    time_t starts;
    bool by_acme;
    bool superseded;      /* all its names are served by other certificates */
    const char *key_file; /* NULL for a provider's key */
    X509 *leaf;
    STACK_OF(X509) * chain;     /* what is sent after the leaf */
    time_t staple_expires;      /* 0 without a staple */
    time_t staple_refresh;      /* likewise */
    const char *staple_problem; /* why FILE.ocsp is not served; usually NULL */
};

/* Whether a renewal is overdue: less than 30 days are left, and less than a third of its lifetime, or a sixth
 * if it is renewed by ACME. */
bool site_certificate_ends_soon(const struct site_certificate *certificate, time_t now);

/* False past the last. */
bool sites_certificate(const struct sites *sites, size_t index, struct site_certificate *certificate);

/* Whether the listener has a certificate, valid or not, for this name or wildcard. */
bool sites_has_name(const struct sites *sites, const char *listener, const char *name);

struct site_client_trust { /* one pair of client_ca and client_crl */
    const struct config_client_policy *policy;
    time_t ca_expires;          /* the earliest expiry among the CAs */
    time_t crl_expires;         /* the same among the lists; 0 if none has one */
    const char *ca_without_crl; /* with client_crl: a CA whose clients are all refused for lack of a list */
};

bool sites_client_trust(const struct sites *sites, size_t index, struct site_client_trust *trust);

struct site_problem {            /* a file that could not be loaded, which did not stop the others */
    const char *text;            /* names the file, the cause and the cure */
    const char *listener, *file; /* NULL unless a search for certificates found the file */
    bool harmless;               /* it holds an old certificate, and a newer one serves its names */
};

bool sites_problem(const struct sites *sites, size_t index, struct site_problem *problem);
