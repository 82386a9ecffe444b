/* Spreads the ledger: each end of a control link sends all of it at first, and again after a change. */
#pragma once

#include "common/link/link.h"

/* Does nothing if the ledger is empty or the peer is not an agent. */
void gossip_send(struct channel *channel, const struct ledger *ledger);
void gossip_send_to_all(const struct link_host *host, const struct ledger *ledger);
/* Merges a `ledger` message; false if it is malformed. */
bool gossip_receive(struct ledger *ledger, const struct credential *credential, const struct channel *channel,
                    const struct frame *frame);
