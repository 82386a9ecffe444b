/* The proxy's core: one request and its response, whichever version of HTTP either side speaks.
 *
 * A front end reads the client and owns the exchange; a back end (back.h) talks to a server. Both only report
 * what happens. The exchange routes, times, retries, and answers by itself where no server does.
 * No callback of a front end comes from inside a function of this header, but for exchange_fail_now. */
#pragma once

#include "dagent/proxy/outcome.h"
#include "dagent/session/client_stream.h"

struct exchange;

/* Each callback gets the `owner` that exchange_new was given. The front end may call exchange_end from
 * on_response with the last of the body, and from on_switch, on_drained and on_cut. */
struct front {
    /* How much of the response it can take now. After 0 it owes an exchange_resume. */
    size_t (*room)(void *owner);
    void (*on_interim)(void *owner, const struct response *head);
    /* `head` comes with the first call only. */
    void (*on_response)(void *owner, const struct response *head, const struct body *body);
    /* After a complete request with `upgrade`: the front end now owns the upstream, and `rest` followed the
     * 101. */
    void (*on_switch)(void *owner, const struct response *head, struct bytes rest, struct upstream *upstream);
    /* exchange_congested may have turned false, or request_unwanted true. */
    void (*on_drained)(void *owner);
    /* The response will never be complete. In HTTP/2 it may not even have begun, and `code` is for
     * RST_STREAM. */
    void (*on_cut)(void *owner, enum reset_code code);
};

struct exchange_progress {
    enum outcome outcome;
    unsigned status; /* 0 until the final response's head */
    bool request_done, response_done;
    bool request_unwanted; /* the response has made the rest of the request pointless */
};

/* At a request's first byte. It takes the config that is current. NULL without memory. */
struct exchange *exchange_new(struct client_stream *stream, const struct front *front, void *owner);
/* Logs and frees the exchange. `otherwise` is the outcome if it is unfinished and has none. A complete
 * request still reaches the backend, unless that is OUTCOME_CANCELLED. */
void exchange_end(struct exchange *exchange, enum outcome otherwise);

/* These views last as long as the exchange. */
const struct exchange_progress *exchange_progress(const struct exchange *exchange);
const struct config_listener *exchange_limits(const struct exchange *exchange); /* as listener_limits */
const struct config_backend *exchange_backend(const struct exchange *exchange); /* NULL until it is routed */

/* Sends a validated request on, with the first of its body; the request is rewritten on the way. */
void exchange_start(struct exchange *exchange, struct request *request, const struct body *body);
/* More of the request's body. It is dropped if the backend takes no more. */
void exchange_send(struct exchange *exchange, const struct body *body);
/* The client has closed its sending side, and may be gone: no server is blamed from now on. */
void exchange_input_ended(struct exchange *exchange);

/* Resets the backend. An error page follows, or on_cut, or nothing if the response is complete. */
void exchange_fail(struct exchange *exchange, enum outcome outcome);
/* The same, without waiting for the end of the turn. */
void exchange_fail_now(struct exchange *exchange, enum outcome outcome);
/* As exchange_fail, for input that is not valid. In place of exchange_start, `request` is as much as was
 * read; later it is NULL. */
void exchange_refuse(struct exchange *exchange, const struct request *request, enum parse_result refusal);

/* The backend has not taken all that was sent, so the client should get no credit for more. */
bool exchange_congested(const struct exchange *exchange);
/* How much of the request's body has been sent on but has not reached the server. */
size_t exchange_undelivered(const struct exchange *exchange);
void exchange_resume(struct exchange *exchange);

/* A download can go on at another DAgent, which asks the origin for the rest with a Range. */
enum { DOWNLOAD_SAVED_MAX = 64 };
/* Appends what that DAgent needs besides the request. False, and nothing is written, if the response cannot
 * be continued. The answer and the bytes are the same from the first on_response on. */
bool exchange_save_download(const struct exchange *exchange, struct writer *out);
/* Whether a drain should move it: it can be continued, the origin serves ranges, and much is left. */
bool exchange_download_should_move(const struct exchange *exchange);
/* In place of exchange_start. The front end gets on_response without a head from byte `sent` of the body on,
 * or on_cut. */
void exchange_continue(struct exchange *exchange, struct request *request, struct bytes saved, uint64_t sent);

/* The listener's limits, or for NULL small ones that are enough to tell its client that it is gone. */
const struct config_listener *listener_limits(const struct config_listener *listener);
