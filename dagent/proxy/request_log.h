/* What the metrics and the access log learn of an exchange. */
#pragma once

#include "dagent/proxy/exchange.h"

/* Copies what the log will need, if it is on. Without memory, the line will lack those parts. */
void journal_note_request(struct exchange *exchange, const struct request *request);
void journal_note_server(struct exchange *exchange, const char *server);
/* Counts and logs the exchange, and frees the notes. */
void journal_close(struct exchange *exchange);
