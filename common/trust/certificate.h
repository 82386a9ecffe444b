/* The cluster's certificates as X.509, and the files that hold them. The subject's OU is the role, its CN the
 * node, and its serialNumber the time of issue in microseconds. */
#pragma once

#include <openssl/x509.h>
#include <time.h>

#include "common/base/role.h"
#include "common/trust/file.h"

struct certified {             /* what a certificate of the cluster says */
    char node[NODE_NAME_SIZE]; /* empty if the credential is shared by its role */
    enum role role;
    uint8_t serial[16];
    uint32_t issuer; /* a hash of its CA's name, which holds the time at which that CA was made */
    time_t issued, expires;
    uint64_t issued_us; /* 0 if the certificate does not say, so that any revocation of its node covers it */
};

uint32_t certificate_name_hash(const X509_NAME *name);
bool certificate_read(const X509 *certificate, struct certified *certified, struct error *error);

/* FOLDER/NODE.ROLE.pem, or FOLDER/ROLE.pem if `node` is NULL. */
bool certificate_path(struct path *path, const char *folder, enum role role, const char *node,
                      struct error *error);
/* Every certificate in a PEM file, and at least one; or else NULL. */
STACK_OF(X509) * certificate_load_all(const char *path, struct error *error);
/* The first certificate of a PEM file that holds a key too. */
X509 *certificate_load_own(const char *path, struct error *error);
EVP_PKEY *certificate_load_key(const char *path, struct error *error);

struct certificate_extension {
    int nid;           /* 0 ends a list */
    const char *value; /* as in x509v3_config(5) */
};

struct certificate_order {
    const X509_NAME *subject;
    unsigned days;
    const struct certificate_extension *extensions;
    X509 *issuer; /* NULL: self-signed */
    EVP_PKEY *issuer_key;
};

/* A new P-256 key and its certificate. The caller frees both, even after a failure. */
bool certificate_mint(const struct certificate_order *order, X509 **certificate, EVP_PKEY **key,
                      struct error *error);
bool certificate_name_add(X509_NAME *name, int nid, const char *value);
/* Writes either or both as PEM. A file with a key is for its owner alone. */
bool certificate_store(const char *path, const X509 *certificate, const EVP_PKEY *key, bool replace,
                       struct error *error);
