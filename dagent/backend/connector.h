/* Makes a new connection: waits in the queue if it must, and tries one server after another. */
#pragma once

#include "dagent/backend/connection.h"

/* The upstream is new, and may already have the server to try first. The outcome reaches its owner as
 * on_connected or on_end. False without memory. */
MUST_CHECK bool connector_start(struct upstream *upstream, const struct upstream_options *options);
void connector_cancel(struct upstream *upstream); /* accepts one that is not connecting */
