/* Every ticket key that an HAgent knows: its own, which it rotates, and the others', merged by union.
 * It reads no clock, and belongs to one thread. */
#pragma once

#include "common/wire/channel.h"
#include "hagent/tickets.h"

enum {
    TICKET_RING_KEYS_MAX = 2048, /* beyond it, the key that is nearest its expiry goes */
    /* A new key is not used for this long while an older one is valid, so that the other HAgents get it
       first. */
    TICKET_RING_SHARE_DELAY_MS = 500,
};

struct ticket_ring_settings {
    uint64_t now_ms, epoch;
    uint32_t rotation_ms, lifetime_ms;
};

struct ticket_ring { /* zero it and set `maker` */
    uint64_t maker;
    struct ticket_ring_settings settings;
    struct list keys; /* in order of arrival */
    size_t count;
    bool has_new_keys; /* ticket_ring_send_new_keys has something to send */
    bool changed;      /* ticket_ring_snapshot would differ */
};

/* Expires, rotates and changes epoch. Call it first, and then often. */
void ticket_ring_advance(struct ticket_ring *ring, const struct ticket_ring_settings *settings);
/* Takes the fields of a ticket_key message. False if they are malformed. */
MUST_CHECK bool ticket_ring_receive(struct ticket_ring *ring, struct bytes fields);

/* Both skip a channel that does not lead to an HAgent. */
void ticket_ring_send_all(const struct ticket_ring *ring, struct channel *channel);
void ticket_ring_send_new_keys(const struct ticket_ring *ring, struct channel *channel);
/* Call it after ticket_ring_send_new_keys has run for every channel. */
void ticket_ring_mark_sent(struct ticket_ring *ring);

/* The keys that count now. NULL without memory, and then `changed` stays set. */
struct ticket_keys *ticket_ring_snapshot(struct ticket_ring *ring);
void ticket_ring_free(struct ticket_ring *ring);
