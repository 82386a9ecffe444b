/* How each protocol inside TLS starts. Each calls client_stream_serve, or returns false if it could not. */
#pragma once

#include "dagent/session/client_stream.h"

/* It starts at rest: it writes nothing and dials nothing until data comes. */
MUST_CHECK bool http1_serve(struct client_stream *stream);
/* A dead DAgent took part of a request, and it cannot be replayed: answers 502 and closes. */
void http1_answer_lost_request(struct client_stream *stream);

MUST_CHECK bool http2_serve(struct client_stream *stream);

/* tcp mode: dials a backend, and relays. */
MUST_CHECK bool relay_serve(struct client_stream *stream);
/* Goes on with what a predecessor's hand_over gave up. It takes the socket and the buffer either way. */
MUST_CHECK bool relay_resume(struct client_stream *stream, struct relay_state *relay);
