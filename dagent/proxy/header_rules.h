/* request_header, response_header and their remove_ keys. The listener's edits come first, and the route's
 * last. */
#pragma once

#include "common/config/routing.h"
#include "dagent/proxy/message.h"

/* False without memory. */
MUST_CHECK bool header_rules_edit_request(const struct route_match *match, struct request *request);
MUST_CHECK bool header_rules_edit_response(const struct route_match *match, struct fields *fields);
/* Removes from a request's trailers every field that is set or removed in its head. */
void header_rules_filter_trailers(const struct route_match *match, struct fields *trailers);

/* Removes X_Tier as well as X-Tier, which many backends cannot tell apart. */
void header_rules_remove(struct fields *fields, struct bytes name);
