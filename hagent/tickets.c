#include "hagent/tickets.h"

#include <stdlib.h>
#include <string.h>

static size_t size_for(size_t count) {
    return sizeof(struct ticket_keys) + count * sizeof(struct ticket_key);
}

struct ticket_keys *ticket_keys_new(size_t count) {
    struct ticket_keys *keys = calloc(1, size_for(count));
    if (!keys)
        return NULL;
    keys->references = 1;
    keys->count = count;
    keys->cipher = EVP_CIPHER_fetch(NULL, "AES-256-CBC", NULL);
    if (keys->cipher)
        return keys;
    free(keys);
    return NULL;
}

struct ticket_keys *ticket_keys_ref(struct ticket_keys *keys) {
    if (keys)
        keys->references++;
    return keys;
}

void ticket_keys_unref(struct ticket_keys *keys) {
    if (!keys || --keys->references > 0)
        return;
    EVP_CIPHER_free(keys->cipher);
    explicit_bzero(keys, size_for(keys->count));
    free(keys);
}

const struct ticket_key *ticket_keys_find(const struct ticket_keys *keys, const uint8_t *name) {
    for (size_t i = keys ? keys->count : 0; i-- > 0;) /* the newest are last */
        if (memcmp(keys->keys[i].name, name, TICKET_KEY_NAME_LEN) == 0)
            return &keys->keys[i];
    return NULL;
}
