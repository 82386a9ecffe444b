/* What a flow asks of its socket. The GAgent's shell supplies these, and a simulation its own. */
#pragma once

#include <sys/types.h>

#include "gagent/core/flow.h"

/* How much was taken, or -1 if the client is gone. `more`: hold a short packet back, as more is on its way.
 */
ssize_t client_write(struct flow *flow, struct bytes output, bool more);
MUST_CHECK bool client_watch(struct flow *flow, bool readable, bool writable);
void client_send_fin(struct flow *flow);
int client_descriptor(const struct flow *flow);
size_t client_unacknowledged(struct flow *flow);
size_t client_unsent(struct flow *flow); /* the part of those that has not left the socket yet */
/* Counts the flow against its client's address, once that is known. False if the address is denied or has too
 * many; one that an earlier process has admitted is neither. */
bool client_admit(struct flow *flow, bool admitted_before);
/* Frees the flow's memory too. */
void client_close(struct flow *flow, bool reset);
