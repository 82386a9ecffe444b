/* The HAgent's side of the link to the ACME client, on the control thread: it stores certificates and
 * staples, and keeps the state of each name for the operator, since the ACME client has no address of its
 * own. */
#pragma once

#include "common/agent/agent.h"
#include "hagent/certs/sites.h"
#include "hagent/write_queue.h"

struct acme_link { /* zero it, then call acme_link_init */
    struct agent *agent;
    const struct config *config; /* the last for which certificates were requested */
    struct write_queue files;
    unsigned clients;     /* that are linked */
    uint64_t unlinked_ms; /* since when none is */
    json_t *states;       /* by name, as `cssl status --json` shows them */
    json_t *staples; /* by fingerprint, of those that were asked for: the certificate's file, and any error */
    uint64_t ask_staples_ms;
};

MUST_CHECK bool acme_link_init(struct acme_link *link, struct agent *agent);
void acme_link_free(struct acme_link *link);
void acme_link_tick(struct acme_link *link, const struct sites *sites);
void acme_link_sites_changed(struct acme_link *link);

/* For channels to an ACME client. */
void acme_link_on_open(struct acme_link *link, struct channel *channel);
bool acme_link_on_frame(struct acme_link *link, const struct frame *frame);
void acme_link_on_close(struct acme_link *link);

/* In acme_status.c: */
void acme_status_describe(const struct acme_link *link, json_t *status);
MUST_CHECK bool acme_status_render_metrics(const struct acme_link *link, struct buffer *out);
void acme_status_warn(struct acme_link *link, const struct sites *sites, struct warnings *warnings);
