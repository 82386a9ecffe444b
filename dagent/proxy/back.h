/* Between an exchange and the back end that speaks to its server. One try at one server is an attempt. */
#pragma once

#include "dagent/proxy/exchange.h"
#include "dagent/proxy/retry.h"

struct attempt_options { /* nothing in it outlasts `start` */
    struct worker_context *worker_context;
    struct upstream_options upstream;
    size_t head_limit; /* on the size of a response's head or trailers */
};

/* Of the functions further down, these may call only exchange_connected and exchange_attempt_failed. */
struct back {
    bool refuses_unprocessed; /* its servers can say that they did not process a request */
    /* Returns the `attempt` of the other functions; NULL without memory. */
    void *(*start)(struct exchange *exchange, const struct attempt_options *options,
                   const struct request *request, const struct body *body);
    bool (*send)(void *attempt, const struct body *body); /* false without memory */
    bool (*congested)(const void *attempt);               /* after true it owes an exchange_drained */
    size_t (*undelivered)(const void *attempt);           /* optional: as upstream_undelivered */
    void (*resume)(void *attempt);
    void (*time_out)(void *attempt); /* response_timeout has passed: report FAULT_TIMEOUT */
    /* Frees the attempt. Unless the exchange is complete both ways, or `deliver` asks to send the rest of a
     * complete request first, the server sees a reset. */
    void (*stop)(void *attempt, bool deliver);
};

/* By enum backend_protocol. The program defines it, so that the core depends on no codec. */
extern const struct back *const back_ends[];

/* These three call back nobody, so they are safe anywhere. */

/* The request is on its way to that server, so response_timeout may run. */
void exchange_connected(struct exchange *exchange, const struct upstream *upstream);
/* A valid final head, or a 101, has arrived. False if the attempt has failed even so. */
MUST_CHECK bool exchange_answered(struct exchange *exchange, struct upstream *upstream, unsigned status);
/* The exchange blames the server or not, and tries again or not. The back end reports nothing more, and gets
 * only `stop`, by the end of the turn. `upstream` is NULL if it has been given up. */
void exchange_attempt_failed(struct exchange *exchange, struct upstream *upstream,
                             const struct failure *failure);

size_t exchange_room(struct exchange *exchange); /* as the front end's */
void exchange_interim(struct exchange *exchange, const struct response *head);

/* The back end may be stopped before any of these returns. */

void exchange_drained(struct exchange *exchange);
/* The head, which comes with the first call only, is rewritten on the way. */
void exchange_deliver(struct exchange *exchange, struct response *head, const struct body *body);
/* The request must be complete, and the back end must have let go of the upstream. */
void exchange_switch(struct exchange *exchange, struct response *head, struct bytes rest,
                     struct upstream *upstream);
/* The server has answered in full, and takes no more of the request. Call it after the last exchange_deliver.
 */
void exchange_server_done(struct exchange *exchange);
/* The same, but call it before the last exchange_deliver. This one never stops the back end. */
void exchange_server_closing(struct exchange *exchange);
