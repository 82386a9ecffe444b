/* One blocking HTTP request through libcurl, bounded in time and size. No redirect is followed. */
#pragma once

#include "cli/acme/job.h"

struct http_request {
    const char *url;
    bool head;
    const char *content_type; /* set for a POST */
    struct bytes body;
    bool to_responder; /* OCSP responses are signed, so they may come over plain HTTP */
};

struct http_response { /* it lives in the job's arena; a field that is absent is "" */
    long status;
    struct bytes body;
    const char *location, *nonce;
    int64_t retry_after_ms;
};

/* True if a response came, whatever its status. Otherwise the job's error is set, and is temporary. */
bool http_fetch(struct job *job, const struct http_request *request, struct http_response *response);
