/* The ordered hooks that apply a config's rules to a request and to its response. A new kind of rule is a key
 * in common/config/rule_keys.h, and a function in one of the two tables in rules.c. */
#pragma once

#include "common/config/routing.h"
#include "dagent/proxy/message.h"
#include "dagent/proxy/outcome.h"

enum { REQUEST_ID_MAX = 64 };

struct rule_state { /* of one exchange */
    struct route_match match;
    char request_id[REQUEST_ID_MAX + 1]; /* empty without request_id */
};

struct rule_request {
    struct rule_state *state;
    struct request *request;
    struct ip_port client; /* the forwarded address, if the peer is trusted */
    uint64_t now_ms;
    bool from_trusted_peer;
    bool is_continued; /* it was admitted before a failover */
    /* Set by a hook that answers the request itself. */
    unsigned status;
    struct fields *answer_fields;
};

/* Runs before the request is known to be acceptable, so that a refusal has its ID too. False without
 * randomness. */
MUST_CHECK bool rules_identify(struct rule_request *context);
/* Any outcome but OUTCOME_OK is the answer, and no backend is asked. */
enum outcome rules_on_request(struct rule_request *context);
/* Some backends merge a request's trailers into its head, so none may undo what the hooks did there. */
void rules_on_trailers(const struct rule_state *state, struct fields *trailers);
/* For every final head, our own too. False without memory. */
MUST_CHECK bool rules_on_response(const struct rule_state *state, enum outcome outcome,
                                  struct response *head);
