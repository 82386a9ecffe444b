/* Proves control of a name to the CA by one challenge (RFC 8555, 7.5). */
#pragma once

#include "cli/acme/order.h"

/* True once the authorization is valid. Unless `may_respond`, it only finds out whether a challenge has
 * failed. */
bool authorization_complete(struct order *order, const char *url, bool may_respond);
/* Has the hook remove the TXT record, if one is left. True if that has changed the order's record. */
bool authorization_remove_dns_record(struct order *order);
