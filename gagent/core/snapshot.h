/* A flow as it passes to the successor in an upgrade in place. */
#pragma once

#include "common/link/upgrade_message.h"
#include "gagent/core/dispatcher.h"

/* Describes the flow. The message and the parts are views of it. */
void flow_save(const struct flow *flow, struct msg_upgrade_flow *message,
               struct bytes parts[UPGRADE_MESSAGE_PARTS]);
/* Fills in a flow that has just had flow_init. False if the message is malformed, or memory is short. */
MUST_CHECK bool flow_restore(struct flow *flow, const struct msg_upgrade_flow *message,
                             const struct bytes parts[UPGRADE_MESSAGE_PARTS]);

/* The parts of the upgrade_checkpoint message that follows the flow's own; false if it needs none. */
bool flow_save_checkpoint(const struct flow *flow, struct bytes parts[UPGRADE_MESSAGE_PARTS]);
MUST_CHECK bool flow_restore_checkpoint(struct dispatcher *dispatcher, uint64_t number,
                                        const struct bytes parts[UPGRADE_MESSAGE_PARTS]);
