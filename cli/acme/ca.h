/* A job's session with the CA: its directory, the account, and signed requests with their nonces.
 * After a failure, the job's error says what the CA objected to and what the operator can do. */
#pragma once

#include <jansson.h>
#include <openssl/evp.h>

#include "cli/acme/answers.h"
#include "cli/acme/http.h"

struct ca { /* zero it and set `job`, whose arena owns all the rest */
    struct job *job;
    struct acme_directory directory;
    EVP_PKEY *account_key;
    const char *account_url, *nonce;
    struct acme_problem problem; /* of the last request that was refused */
};

bool ca_read_directory(struct ca *ca);
/* Finds the account of the key in `folder`, and creates the key and the account if need be. */
bool ca_log_in(struct ca *ca, const char *folder);

/* Both succeed only with a status of 2xx. `what` completes "the CA refused ...". */
bool ca_get(struct ca *ca, const char *url, const char *what, struct http_response *response);
/* A NULL payload makes it a POST-as-GET. */
bool ca_post(struct ca *ca, const char *url, const json_t *payload, const char *what,
             struct http_response *response);

/* Each sets the job's error, and returns false. `cure` is used unless the problem's type has its own. */
bool ca_explain(struct ca *ca, const char *what, struct acme_problem problem, const char *cure);
bool ca_malformed(struct ca *ca, const char *what);
