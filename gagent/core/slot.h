/* A flow as it passes to the next process after a crash: in a slot, which holds counts and no byte of the
 * connection. The core keeps the slots up to date by itself, once the shell has set the dispatcher's `slots`.
 */
#pragma once

#include "common/keeper/slots.h"
#include "gagent/core/dispatcher.h"

struct flow_origin { /* what the shell needs in order to make the flow */
    uint64_t number;
    uint32_t listener;   /* as listener_name_hash */
    uint16_t link_index; /* the flow must go to the worker that dials this link */
};

/* False if the slot cannot be a flow's. */
MUST_CHECK bool flow_slot_origin(const struct slot *slot, struct flow_origin *origin);
/* Fills in a flow that has just had flow_init, from a slot that flow_slot_origin has accepted, and takes that
 * slot. Call it before the worker's links open. */
void flow_slot_restore(struct flow *flow, struct slot *slot);
