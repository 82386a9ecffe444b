/* The certificates, keys and revocation lists in one PEM or DER file. */
#pragma once

#include <openssl/x509.h>

#include "common/base/buffer.h"
#include "common/base/error.h"
#include "common/base/idmap.h"
#include "common/config/arena.h"

/* The state that the files of one load share. OpenSSL 3.0 is slow to parse a certificate and slower to set up
 * a key decoder, so each is done once. Start with all zeroes. */
struct bundle_reader {
    struct arena arena;                   /* owns all that is read; take a reference to keep something */
    struct idmap certificates;            /* equal certificates are one object */
    struct idmap files;                   /* what each content parsed to */
    const struct bundle_reader *previous; /* optional: content that it has parsed is not parsed again */
    void *decoder;                        /* this and the next are private_key.c's */
    EVP_PKEY *decoded;
    struct buffer passphrase; /* empty if there is none */
    bool passphrase_asked;
};

enum bundle_part { BUNDLE_CERTIFICATES = 1, BUNDLE_KEYS = 2, BUNDLE_CRLS = 4 };

struct bundle {
    X509 **certificates; /* without repeats */
    EVP_PKEY **keys;
    X509_CRL **crls;
    size_t certificate_count, key_count, crl_count;
};

/* Adds the wanted parts to the bundle. Content that is neither PEM nor DER is an error; `path` is for the
 * message. */
bool bundle_parse(struct bundle_reader *reader, struct bytes content, const char *path, unsigned parts,
                  struct bundle *bundle, struct error *error);

/* Adds all of another bundle, which may be another reader's. False without memory. */
MUST_CHECK bool bundle_add_all(struct bundle_reader *reader, struct bundle *to, const struct bundle *from);

/* A pem_password_cb that never prompts. Its context is the reader. */
int bundle_give_passphrase(char *out, int size, int encrypting, void *context);
/* For after a key could not be opened although `passphrase_asked`. Returns false. */
bool bundle_explain_passphrase(const struct bundle_reader *reader, struct error *error);
/* Makes the reader the key's owner. */
MUST_CHECK bool bundle_add_key(struct bundle_reader *reader, struct bundle *bundle, EVP_PKEY *key);

/* Drops the passphrase and all else but what a later reader needs of its `previous`. */
void bundle_reader_finish(struct bundle_reader *reader);
void bundle_reader_free(struct bundle_reader *reader);
