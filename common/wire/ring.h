/* Memory that a GAgent and a DAgent on one host share, with a ring for each direction. A large payload lies
 * in the ring and its frame only says where, which spares the kernel's two copies. Only sealed records go
 * here. The peer can change any byte at any time, so nothing that is read from it is trusted. */
#pragma once

#include <stdatomic.h>

#include "common/base/bytes.h"

#define RING_SIZE (4 * MIB)
#define RING_PAYLOAD_MIN (4 * KIB) /* a smaller one is cheaper in its frame */
enum { RING_PLACE_LEN = 12 };

struct ring {
    _Alignas(4096) _Atomic uint64_t released; /* the reader is done with all before this position */
    _Atomic uint32_t is_read;                 /* the reader has mapped it */
    _Alignas(4096) uint8_t bytes[RING_SIZE];
};

struct ring_pair {
    struct ring from_dialler, from_acceptor;
};

struct ring_end { /* all zeroes if there is no shared memory */
    struct ring *out, *in;
    /* Positions never go back; the place in the ring is the position modulo its size. */
    uint64_t written, reserved_at, skipped_to, reading_until;
};

void ring_end_init(struct ring_end *end, struct ring_pair *pair, bool dialler);

/* Whether the peer has released all that we have written. */
bool ring_is_empty(const struct ring_end *end);
/* Room for `len` bytes in one piece, or NULL. */
uint8_t *ring_reserve(struct ring_end *end, size_t len);
/* Takes `len` bytes of that room, and writes their place for the peer. */
void ring_commit(struct ring_end *end, size_t len, struct writer *place);

/* The bytes at a place, which last until ring_release. False if it is not in the ring. */
MUST_CHECK bool ring_read(struct ring_end *end, struct bytes place, struct bytes *payload);
void ring_release(struct ring_end *end);
