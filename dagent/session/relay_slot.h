/* A relay as it lies in its slot. The slot names the backend's socket. */
#pragma once

#include "common/keeper/slots.h"
#include "dagent/session/client_stream.h"

struct saved_relay {
    struct session_id id;
    uint32_t epoch;           /* of the attach that began its stream */
    struct tls_cursor cursor; /* towards the client */
    struct relay_state relay; /* with nothing in `to_backend` */
};

/* Makes `*slot` if it is NULL. Without room in the store it is NULL afterwards. */
void relay_slot_save(struct slots *slots, struct slot **slot, const struct saved_relay *saved);
/* The names in `saved` are views of the slot, and its buffers are the caller's either way. False if the slot
 * is malformed, or without memory. */
MUST_CHECK bool relay_slot_load(const struct slot *slot, struct saved_relay *saved);
/* For a process that has found the slot after a crash: what to hand out through the hook take_relay, and for
 * which session. False if the slot is malformed. */
MUST_CHECK bool relay_slot_restore(struct slot *slot, struct session_id *id, struct relay_state *relay);
