/* The ticket keys that count at one moment. A set is immutable and
 * shared by reference, so that a thread of the lowest priority holds no lock while it reads one. */
#pragma once

#include <openssl/evp.h>
#include <stdatomic.h>

#include "common/base/util.h"

enum { TICKET_KEY_NAME_LEN = 16 };

struct ticket_key {
    uint8_t name[TICKET_KEY_NAME_LEN];
    struct {
        uint8_t cipher[32], mac[32];
    } secret;
    bool retired; /* it seals no more tickets, so those that it opens are replaced */
};

struct ticket_keys {
    _Atomic unsigned references;
    EVP_CIPHER *cipher;
    const struct ticket_key *sealing; /* one of `keys`, or NULL */
    size_t count;
    struct ticket_key keys[];
};

/* For its maker to fill in. NULL without memory. */
struct ticket_keys *ticket_keys_new(size_t count);
struct ticket_keys *ticket_keys_ref(struct ticket_keys *keys); /* both accept NULL */
void ticket_keys_unref(struct ticket_keys *keys);

/* NULL if no key has that name, or if `keys` is NULL. */
const struct ticket_key *ticket_keys_find(const struct ticket_keys *keys, const uint8_t *name);
