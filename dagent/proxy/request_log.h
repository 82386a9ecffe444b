/* What the metrics and the access log learn of an exchange. */
#pragma once

#include "dagent/proxy/internal.h"

/* Copies what the log will need, if it is on. Without memory, the line will lack those parts. */
void request_log_note_request(struct exchange *exchange, const struct request *request);
void request_log_note_server(struct exchange *exchange, const char *server);
/* Counts and logs the exchange, and frees the notes. */
void request_log_close(struct exchange *exchange);
