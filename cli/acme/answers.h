/* Reads what a CA answers (RFC 8555 and RFC 9773). Every text in a result belongs to the arena, and is
 * printable ASCII. A reader fails if a member that we need is missing or malformed. Times are in ms since
 * 1970. */
#pragma once

#include "common/acme/challenges.h"
#include "common/config/arena.h"

enum { ACME_URL_MAX = 2048, ACME_AUTHORIZATIONS_MAX = 4 };

enum acme_status { ACME_PENDING, ACME_READY, ACME_PROCESSING, ACME_VALID, ACME_INVALID };

struct acme_directory {
    const char *new_nonce, *new_account, *new_order;
    const char *renewal_info; /* NULL if the CA has none */
    bool needs_binding;
    const char *profiles; /* their names, each between two spaces */
};

struct acme_problem { /* both are "" if the CA did not say */
    const char *type; /* without ACME's prefix, such as "badNonce" */
    const char *detail;
};

struct acme_account {
    enum acme_status status;
    const char *contact; /* the first; "" if there is none */
};

struct acme_order {
    enum acme_status status;
    const char *authorizations[ACME_AUTHORIZATIONS_MAX];
    size_t authorization_count;
    const char *finalize, *certificate; /* the second only if the order is valid */
    struct acme_problem problem;
};

struct acme_authorization {
    enum acme_status status;
    const char *name;
    struct acme_challenge {
        const char *url, *token; /* NULL if the CA does not offer this kind */
        enum acme_status status;
    } challenges[CHALLENGE_KIND_COUNT];
    struct acme_problem problem; /* of the challenge that failed */
};

struct acme_window {
    int64_t start_ms, end_ms;
    const char *explanation_url; /* "" if there is none */
};

bool answer_directory(struct arena *arena, struct bytes body, struct acme_directory *directory);
bool answer_account(struct arena *arena, struct bytes body, struct acme_account *account);
bool answer_order(struct arena *arena, struct bytes body, struct acme_order *order);
bool answer_authorization(struct arena *arena, struct bytes body, struct acme_authorization *authorization);
bool answer_window(struct arena *arena, struct bytes body, struct acme_window *window);
struct acme_problem answer_problem(struct arena *arena, struct bytes body);

/* The wait that a Retry-After field asks for (RFC 9110, 10.2.3), at most a week. 0 if it is malformed or
 * past. */
int64_t answer_retry_after_ms(const char *value, int64_t now_ms);
bool answer_url_valid(const char *url);
