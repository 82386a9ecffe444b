/* The client certificates that the config's revocation lists name. An HAgent checks those lists in the
 * handshake; a DAgent reads them too, to end the connections of clients that are revoked later. A set is
 * immutable. */
#pragma once

#include "common/admin/warnings.h"
#include "common/config/config.h"
#include "common/wire/messages.h"

struct revocations;

/* A file that cannot be read is no failure, since a DAgent's machine may lack it: it keeps what `previous`,
 * which may be NULL, had of it. NULL only without memory. */
struct revocations *revocations_load(const struct config *config, const struct revocations *previous);
void revocations_free(struct revocations *revocations); /* accepts NULL */
bool revocations_empty(const struct revocations *revocations);
/* Whether a file has changed since. */
bool revocations_stale(const struct revocations *revocations);
void revocations_warn(const struct revocations *revocations, struct warnings *warnings);

/* Whether the lists of the session's policy name its client's certificate, or a CA above it. */
bool revocations_cover(const struct revocations *revocations, const struct config *config,
                       const struct msg_session *session);
