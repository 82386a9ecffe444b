/* A guard is a route's `allow` and `deny`, its demand for a certificate on a path, or its max_request_rate.
 * It holds for every request that the route matches, even if another route is chosen. Otherwise a client
 * could pass it by sending whatever Host or header that other route matches. */
#pragma once

#include "common/config/route_index.h"

struct guard_result {
    enum route_verdict verdict; /* ROUTE_FOUND if the request may pass */
    const struct config_route *refused_by;
    const struct config_route *limits[ROUTE_LIMITS_MAX];
    size_t limit_count;
    bool certificate_checked;
};

struct guard_scope {
    const struct config_backend *backend; /* that the request would reach, or NULL */
    bool is_stripped; /* the path is what strip_path left, so only routes that guard a path of `backend` count
                       */
    bool is_default;  /* whether routes that name no backend are among those */
};

/* `handshake` is the policy under which the connection was made. */
struct guard_result guards_check(const struct route_search *search,
                                 const struct config_client_policy *handshake,
                                 const struct guard_scope *scope);
