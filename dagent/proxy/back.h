/* Between an exchange and the back end that speaks to its server. */
#pragma once

#include "dagent/proxy/exchange.h"

enum { RETRY_BODY_MAX = 64 * 1024 }; /* a safe request with a larger body is not kept for a second try */

/* Of the functions further down, these may call only exchange_connected, and time_out
 * exchange_report_failure. */
struct back {
    /* Sets back_state. False without memory, and then there is nothing to stop. */
    bool (*start)(struct exchange *exchange, const struct request *request, const struct body *body);
    bool (*send)(struct exchange *exchange, const struct body *body); /* false without memory */
    bool (*congested)(const struct exchange *exchange);
    void (*resume)(struct exchange *exchange);
    void (*time_out)(struct exchange *exchange); /* response_timeout has passed */
    /* Frees back_state. Unless the exchange is complete both ways, or `deliver` asks to send the rest of a
     * complete request first, the server sees a reset. */
    void (*stop)(struct exchange *exchange, bool deliver);
};

extern const struct back http1_back, http2_back;

/* The request is on its way to that server, so response_timeout may run. */
void exchange_connected(struct exchange *exchange, const char *server);
/* It is sent again, on a connection for which exchange_connected is still to come. */
void exchange_repeating(struct exchange *exchange);
/* The server has taken all of an unfinished request. If it then gives up or stays silent, that says nothing
 * of its health: otherwise any client could have servers ejected by stalling a few uploads. */
bool exchange_awaits_client(const struct exchange *exchange);
void exchange_drained(struct exchange *exchange);
void exchange_interim(struct exchange *exchange, const struct response *head);
/* With the last of the body, the back end may be stopped before this returns. */
void exchange_deliver(struct exchange *exchange, const struct response *head, const struct body *body);
/* Stops the back end, which must have let go of the upstream. */
void exchange_switch(struct exchange *exchange, const struct response *head, struct bytes rest,
                     struct upstream *upstream);
/* The server has answered in full, and takes no more of the request: stops the back end. */
void exchange_leave(struct exchange *exchange);
/* Logs a fault of that server and calls exchange_fail, which stops the back end. */
void exchange_report_failure(struct exchange *exchange, const char *server, enum outcome outcome);
