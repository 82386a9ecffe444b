/* All that it takes to carry on a TLS connection after its handshake. */
#pragma once

#include "common/base/bytes.h"

enum { TLS_VERSION_12 = 0x0303, TLS_VERSION_13 = 0x0304, TLS_SECRET_MAX = 48 };

enum tls_side { TLS_SERVER, TLS_CLIENT };

struct tls_secrets {
    uint16_t version;
    uint16_t suite;          /* its IANA number */
    uint16_t fragment_limit; /* the most plaintext in one record */
    uint8_t secret_len;
    /* TLS 1.3: the first application traffic secret. TLS 1.2: the write key, then the write IV. */
    uint8_t client[TLS_SECRET_MAX], server[TLS_SECRET_MAX];
};

struct tls_position {
    uint32_t generation; /* key updates so far */
    uint64_t sequence;
    uint64_t count; /* records since the handover; it never resets */
};

struct tls_cursor { /* not secret */
    struct tls_position read, write;
    bool update_owed; /* the peer asked for a KeyUpdate that is not sealed yet */
};

static inline bool tls_position_equal(struct tls_position a, struct tls_position b) {
    return a.generation == b.generation && a.sequence == b.sequence && a.count == b.count;
}
