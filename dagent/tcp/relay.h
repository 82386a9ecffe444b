/* Carries bytes both ways between a client and a backend, for tcp mode and after an HTTP upgrade. */
#pragma once

#include "dagent/backend/upstream.h"
#include "dagent/session/client_stream.h"

/* After a 101. The caller has written the response, and all that it held for either side, and has seen no
 * on_end. `input_end` is NULL, or the last that on_input_end gave it. It may be called from any callback.
 *
 * On success the relay serves the client stream, owns the upstream and sets the pause of both; the caller
 * gets no more callbacks, not even on_close, and frees its state. The relay logs the tunnel when it ends, so
 * the caller logs only the request. False without memory, and then nothing has changed. */
MUST_CHECK bool relay_take_over(struct client_stream *stream, struct upstream *upstream,
                                const struct config_backend *backend, const enum input_end *input_end);
