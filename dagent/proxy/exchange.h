/* The proxy's core: one request and its response, whichever version of HTTP either side speaks.
 *
 * A front end reads the client and embeds the exchange; a back end (back.h) talks to the server.
 * No callback of a front end comes from inside a function of this header, but for exchange_fail_now. */
#pragma once

#include "dagent/proxy/outcome.h"
#include "dagent/session/client_stream.h"

struct exchange;

/* The front end may call exchange_end from on_response with the last of the body, on_switch and on_cut. */
struct front {
    /* How much of the response it can take now. After 0 it owes an exchange_resume. */
    size_t (*room)(struct exchange *exchange);
    void (*on_interim)(struct exchange *exchange, const struct response *head);
    /* `head` comes with the first call only. */
    void (*on_response)(struct exchange *exchange, const struct response *head, const struct body *body);
    /* After a request with `upgrade`: the front end now owns the upstream, and `rest` followed the 101. */
    void (*on_switch)(struct exchange *exchange, const struct response *head, struct bytes rest,
                      struct upstream *upstream);
    /* exchange_congested may have turned false. */
    void (*on_drained)(struct exchange *exchange);
    /* The response has begun, and will never be complete. */
    void (*on_cut)(struct exchange *exchange);
};

struct exchange {
    const struct front *front;
    const struct back *back; /* NULL while no back end is at work */
    void *back_state;
    struct worker_context *worker_context;
    struct connection_info info;
    const struct config *config;
    const struct config_listener *listener; /* NULL if a reload has removed it */
    const struct config_backend *backend;
    struct timer response_timer;
    struct deferred failure;
    struct request_log *request_log; /* NULL while the access log is off */
    uint64_t started_us, bytes_in, bytes_out;
    unsigned status; /* 0 until the final response's head */
    unsigned interims;
    enum outcome outcome;
    enum http_version version;
    bool is_head, is_safe, connected, awaits_continue, request_done, response_done;
    bool request_unwanted; /* the response has made the rest of the request pointless */
};

/* At a request's first byte. It takes the config that is current. */
void exchange_init(struct exchange *exchange, struct client_stream *stream, const struct front *front);
/* Logs the exchange, and lets go of everything. `otherwise` is the outcome if it is unfinished and has none;
 * with OUTCOME_CLIENT_LEFT, a complete request still reaches the backend. */
void exchange_end(struct exchange *exchange, enum outcome otherwise);

/* Sends the request on, with the first of its body; the request is rewritten on the way. */
void exchange_start(struct exchange *exchange, struct request *request, const struct body *body);
/* Instead of exchange_start: answers with an error page. */
void exchange_refuse(struct exchange *exchange, const struct request *request, enum outcome outcome);
/* More of the request's body. It is dropped if the backend takes no more. */
void exchange_send(struct exchange *exchange, const struct body *body);
/* Resets the backend. An error page follows, or on_cut, or nothing if the response is complete. */
void exchange_fail(struct exchange *exchange, enum outcome outcome);
/* The same, without waiting for the end of the turn. */
void exchange_fail_now(struct exchange *exchange, enum outcome outcome);

/* The backend has not taken all that was sent, so the client should get no credit for more. */
bool exchange_congested(const struct exchange *exchange);
void exchange_resume(struct exchange *exchange);

/* The listener's limits, or small ones that are enough to tell its client that it is gone. */
const struct config_listener *listener_limits(const struct config_listener *listener);
