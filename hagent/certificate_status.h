/* What an HAgent tells the operator about the certificates and client CAs that it has loaded. */
#pragma once

#include "common/admin/warnings.h"
#include "hagent/certs/sites.h"

/* A certificate that is superseded is left out of all three, since no client is given it. */
void certificate_status_describe(const struct sites *sites, json_t *status);
MUST_CHECK bool certificate_status_render_metrics(const struct sites *sites, struct buffer *out);
void certificate_status_warn(const struct sites *sites, time_t now, struct warnings *warnings);
