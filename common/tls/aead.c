#include "common/tls/aead.h"

static const char *const cipher_names[AEAD_COUNT] = {
    [AEAD_AES_128_GCM] = "AES-128-GCM",
    [AEAD_AES_256_GCM] = "AES-256-GCM",
    [AEAD_CHACHA20_POLY1305] = "ChaCha20-Poly1305",
};

static _Thread_local struct slot {
    EVP_CIPHER_CTX *context; /* if not NULL, it is keyed with `key` */
    uint8_t key[AEAD_KEY_MAX];
} slots[AEAD_COUNT][AEAD_SEAL + 1];

static const uint8_t no_key[AEAD_KEY_MAX];

static void slot_clear(struct slot *slot) {
    EVP_CIPHER_CTX_free(slot->context);
    explicit_bzero(slot, sizeof *slot);
}

static bool slot_fill(struct slot *slot, enum aead aead, enum aead_direction direction) {
    EVP_CIPHER *cipher = EVP_CIPHER_fetch(NULL, cipher_names[aead], NULL);
    slot->context = cipher ? EVP_CIPHER_CTX_new() : NULL;
    bool ok = slot->context &&
              EVP_CipherInit_ex2(slot->context, cipher, no_key, NULL, direction == AEAD_SEAL, NULL) == 1;
    EVP_CIPHER_free(cipher);
    if (!ok)
        slot_clear(slot);
    return ok;
}

/* It runs for every record, and takes the same time wherever the keys differ. So does CRYPTO_memcmp, but in
 * 240 instructions rather than a few. */
static bool slot_holds(const struct slot *slot, const uint8_t *key) {
    uint8_t difference = 0;
    for (size_t i = 0; i < AEAD_KEY_MAX; i++)
        difference |= slot->key[i] ^ key[i];
    return difference == 0;
}

static bool slot_start(struct slot *slot, const uint8_t *key, const uint8_t *nonce) {
    const uint8_t *new_key = slot_holds(slot, key) ? NULL : key;
    if (EVP_CipherInit_ex2(slot->context, NULL, new_key, nonce, -1, NULL) != 1) {
        slot_clear(slot);
        return false;
    }
    if (new_key)
        memcpy(slot->key, new_key, AEAD_KEY_MAX);
    return true;
}

EVP_CIPHER_CTX *aead_begin(enum aead aead, enum aead_direction direction, const uint8_t *key,
                           const uint8_t *nonce, struct bytes additional_data) {
    struct slot *slot = &slots[aead][direction];
    bool ok = (slot->context || slot_fill(slot, aead, direction)) && slot_start(slot, key, nonce) &&
              aead_update(slot->context, additional_data, NULL);
    return ok ? slot->context : NULL;
}

bool aead_update(EVP_CIPHER_CTX *context, struct bytes input, uint8_t *out) {
    int written = 0;
    return input.len == 0 || (EVP_CipherUpdate(context, out, &written, input.at, (int)input.len) == 1 &&
                              (!out || (size_t)written == input.len));
}

static bool finish(EVP_CIPHER_CTX *context) {
    uint8_t nothing[1]; /* stream ciphers hold nothing back */
    int written = 0;
    return EVP_CipherFinal_ex(context, nothing, &written) == 1;
}

bool aead_finish_seal(EVP_CIPHER_CTX *context, uint8_t *tag) {
    return finish(context) && EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, AEAD_TAG_LEN, tag) == 1;
}

bool aead_finish_open(EVP_CIPHER_CTX *context, const uint8_t *tag) {
    return EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, AEAD_TAG_LEN, (void *)tag) == 1 &&
           finish(context);
}

void aead_forget(enum aead aead, enum aead_direction direction, const uint8_t *key) {
    struct slot *slot = &slots[aead][direction];
    if (slot->context && slot_holds(slot, key))
        slot_start(slot, no_key, no_key); /* if that fails, it frees the context */
}

void aead_thread_end(void) {
    for (size_t aead = 0; aead < AEAD_COUNT; aead++) {
        slot_clear(&slots[aead][AEAD_OPEN]);
        slot_clear(&slots[aead][AEAD_SEAL]);
    }
}
