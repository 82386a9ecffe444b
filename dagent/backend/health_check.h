/* A server's active health check, which runs on the control loop and sets its `down`. */
#pragma once

#include "dagent/backend/server_set.h"

/* Starts, adjusts or stops the server's health check, as its pool asks. The pool must last until the next
 * call or health_check_stop. False without memory. */
MUST_CHECK bool health_check_follow(struct loop *loop, const struct pool *pool, struct server *server);
void health_check_stop(struct server *server); /* accepts one that has no health check */
