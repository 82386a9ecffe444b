/* What the files of the proxy core share. Codecs never include it. */
#pragma once

#include "dagent/proxy/back.h"
#include "dagent/proxy/download.h"
#include "dagent/proxy/held_request.h"
#include "dagent/proxy/rules.h"

enum exchange_state {
    EXCHANGE_NEW,        /* the request's head has yet to come */
    EXCHANGE_BUFFERING,  /* the body is read before a server is chosen */
    EXCHANGE_FORWARDING, /* an attempt is at work */
    EXCHANGE_RETRYING,   /* it has failed, and the next begins at the end of the turn */
    EXCHANGE_ANSWERING,  /* the response is our own */
    EXCHANGE_CUTTING, /* the client is told at the end of the turn that its response will not be complete */
    EXCHANGE_OVER,    /* only the front end has anything left to do */
};

struct answer { /* a response of our own */
    unsigned status;
    struct fields fields; /* besides those that every page has */
    struct bytes rest;    /* of an error page, while the client has no room for it */
};

struct exchange {
    enum exchange_state state;
    struct exchange_progress progress;
    const struct front *front;
    void *owner;
    const struct client_stream *stream;
    struct worker_context *worker_context;
    struct connection_info info;
    const struct config *config;
    const struct config_listener *listener; /* NULL if a reload has removed it */

    /* What exchange_dispatch decides. */
    const struct config_route *route; /* NULL if none applies */
    const struct config_backend *backend;
    struct upstream_options upstream;  /* for the next attempt; `backend` and `reuse` are filled in later */
    uint64_t body_limit, buffer_limit; /* max_body_size and buffer_request; 0 if off */
    struct rule_state rules;
    struct address_text address_text; /* for X-Forwarded-For */

    const struct back *back;
    void *attempt;   /* NULL once it is stopped */
    uint64_t server; /* the hash of the last server that answered, or 0 */
    unsigned attempts, interims;
    struct timer response_timer;
    struct deferred step; /* does what the state asks for */
    struct held_request held;
    struct answer answer;
    struct download download;

    struct request_log *request_log; /* NULL while the access log is off */
    const char *detail;              /* says more than the outcome does; may be NULL */
    uint64_t started_us, bytes_in, bytes_out;
    enum reset_code reset_code;
    enum http_version version;
    bool is_head, is_safe, is_grpc;
    bool awaits_continue, input_ended;
    bool connected, answered; /* of the current attempt */
};

static inline void exchange_schedule_step(struct exchange *exchange) {
    deferred_schedule(exchange->worker_context->scheduler, &exchange->step);
}

/* dispatch.c */
/* Routes the request and rewrites it for its backend. Any outcome but OUTCOME_OK ends the exchange with that
 * outcome's page, unless exchange_answer has been called. */
enum outcome exchange_dispatch(struct exchange *exchange, struct request *request);
/* For every final head, our own too. False without memory. */
MUST_CHECK bool exchange_amend_response(struct exchange *exchange, struct response *head);

/* exchange.c */
/* As exchange_fail, but the page has that status and, unless it is NULL, a copy of those fields too. */
void exchange_answer(struct exchange *exchange, enum outcome outcome, unsigned status,
                     const struct fields *fields);
/* Leaves the server and the attempt alone, so it is safe within any function of a back end. */
void exchange_give_up(struct exchange *exchange, enum outcome outcome);

/* attempt.c */
void attempt_begin(struct exchange *exchange, const struct request *request, const struct body *body);
void attempt_begin_held(struct exchange *exchange);
void attempt_send(struct exchange *exchange, const struct body *body);
/* Sends what is held and due, until the server is congested or with `all` regardless. */
void attempt_send_held(struct exchange *exchange, bool all);
void attempt_stop(struct exchange *exchange, bool deliver);
void attempt_on_timeout(struct timer *timer);
/* The client has been told 100, so it is the client that everyone waits for. */
void exchange_note_continue(struct exchange *exchange);

/* response.c */
/* Sends our own response, or more of it. */
void answer_send(struct exchange *exchange);
