/* Active health checks. They run on the control loop, one for each server of a backend that has `check`, and
 * set the server's `down`. */
#pragma once

#include "dagent/backend/backends.h"

struct health_checks;

/* Follows the backends' servers from now on. NULL without memory. */
struct health_checks *health_checks_new(struct loop *loop, struct backends *backends);
void health_checks_free(struct health_checks *checks); /* accepts NULL; free the backends next */
