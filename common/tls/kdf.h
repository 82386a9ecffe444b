/* The key derivations of TLS, through libcrypto. None leaves its secret behind in a context. */
#pragma once

#include "common/tls/suite.h"

struct kdf_output {
    const char *label; /* without "tls13 " */
    uint8_t *at;
    uint8_t len;
};

enum { KDF_INFO_MAX = 32 };

/* The HkdfLabel of RFC 8446, 7.1. */
static inline void kdf_put_info(struct writer *info, const struct kdf_output *output) {
    struct bytes prefix = BYTES_LITERAL("tls13 "), label = bytes_of_text(output->label);
    put_u16(info, output->len);
    put_u8(info, (uint8_t)(prefix.len + label.len));
    put_bytes(info, prefix);
    put_bytes(info, label);
    put_u8(info, 0);
}

/* HKDF-Expand-Label with an empty context (RFC 8446, 7.1). An output may overwrite the secret. */
MUST_CHECK bool kdf_expand_labels(enum tls_hash hash, struct bytes secret, const struct kdf_output *outputs,
                                  size_t count);
/* The PRF of TLS 1.2 (RFC 5246, 5). `seed` starts with the label. */
MUST_CHECK bool kdf_prf(enum tls_hash hash, struct bytes secret, struct bytes seed, uint8_t *out, size_t len);
void kdf_thread_end(void);
