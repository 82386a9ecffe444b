/* Fetches OCSP responses (RFC 6960) for the certificates that HAgents ask about. An HAgent asks again and
 * again while it lacks a fresh one; this side decides when the responder is asked. */
#pragma once

#include "cli/acme/agents.h"
#include "common/base/idmap.h"

struct staples { /* zero it, and fill in the first group */
    struct agents *agents;
    struct jobs *jobs;

    struct idmap entries;
    const struct config *config; /* of the current tick */
    unsigned fetching;
};

/* Takes the payload of a staple_request. False if it is malformed. */
bool staples_request(struct staples *staples, struct channel *channel, struct bytes certificates);
void staples_tick(struct staples *staples, const struct config *config);
void staples_free(struct staples *staples); /* once no job is left */
