/* Finds a certificate's private key: in its own file, among the listener's `key` settings, or beside it. */
#pragma once

#include "common/config/config.h"
#include "hagent/certs/loader.h"

struct keyring {
    struct ring_key **keys; /* those that the listener's `key` settings name */
    size_t count;
    struct idmap by_hint; /* these, and those of the folders that have been searched */
    struct idmap searched_folders;
};

struct found_key {
    EVP_PKEY *key; /* NULL if none matches; borrowed from the loader */
    const char
        *file; /* NULL for a provider's. Without a key: the first file whose key did not match, if any */
};

/* Also gives the loader the listener's passphrase. Errors name the config's file and line. */
bool keyring_load(struct keyring *ring, struct loader *loader, const struct config_listener *listener);
/* Looks only in `own`, which is what the certificate's file holds. */
struct found_key keyring_find_own(const X509 *leaf, const char *path, const struct bundle *own);
/* Looks there first, and then elsewhere. False only if a file cannot be read. */
bool keyring_find(struct keyring *ring, struct loader *loader, const X509 *leaf, const char *path,
                  const struct bundle *own, struct found_key *found);
/* The last resort for a file that a search found: every key in its folder. `found` changes only on a match.
 */
bool keyring_search_folder(struct keyring *ring, struct loader *loader, const X509 *leaf, const char *path,
                           struct found_key *found);
/* Refuses a file or URI that was named by itself and served no certificate. */
bool keyring_check_used(const struct keyring *ring, struct loader *loader);
void keyring_free(struct keyring *ring);
