#include "cli/acme/staples.h"

#include <openssl/err.h>
#include <openssl/ocsp.h>
#include <stdlib.h>

#include "cli/acme/http.h"
#include "common/wire/messages.h"
#include "hagent/certs/staple.h"

enum { STAPLES_MAX = 50000, STAPLE_JOBS_MAX = 4, RETRY_DOUBLINGS_MAX = 6, FORGET_AFTER_UNITS = 10 };

enum entry_state { ENTRY_IDLE, ENTRY_WANTED, ENTRY_FETCHING };

struct entry {
    struct idmap_node node;
    struct fingerprint fingerprint;
    X509 *leaf, *issuer;
    enum entry_state state;
    struct buffer response;
    char *error; /* of the last fetch, or NULL */
    int64_t asked_ms, next_fetch_ms;
    unsigned failures;
};

struct staple_job {
    struct job job;
    struct staples *staples;
    struct entry *entry; /* the job's thread reads only its certificates */
    struct staple staple;
};

static void send_entry(struct channel *channel, void *context) {
    const struct entry *entry = context;
    struct msg_staple message = { bytes_of_text(entry->fingerprint.text), bytes_of_text(entry->error) };
    if (channel->peer.role == ROLE_HAGENT && (entry->error || buffer_len(&entry->response) > 0))
        msg_staple_send(channel, &message, buffer_bytes(&entry->response));
}

static struct bytes encode_request(struct job *job, const struct entry *entry) {
    OCSP_REQUEST *request = OCSP_REQUEST_new();
    OCSP_CERTID *id =
        OCSP_cert_to_id(NULL, entry->leaf, entry->issuer); /* with SHA-1, as RFC 5019, 2.1.1 asks */
    uint8_t *der = NULL;
    bool owns_id = request && id && OCSP_request_add0_id(request, id);
    size_t len = owns_id ? (size_t)i2d_OCSP_REQUEST(request, &der) : 0;
    const char *copy = der ? arena_text(&job->arena, bytes_of(der, len)) : NULL;
    if (!owns_id)
        OCSP_CERTID_free(id);
    OPENSSL_free(der);
    OCSP_REQUEST_free(request);
    return bytes_of(copy, copy ? len : 0);
}

static void fetch_from(struct staple_job *own, const char *url) {
    struct job *job = &own->job;
    struct http_request request = { .url = url,
                                    .content_type = "application/ocsp-request",
                                    .body = encode_request(job, own->entry),
                                    .to_responder = true };
    struct http_response response;
    if ((request.body.len == 0 && !job_out_of_memory(job)) || !http_fetch(job, &request, &response))
        return;
    job->retry_after_ms = response.retry_after_ms;
    const char *problem = response.status != 200           ? "is an HTTP error"
                          : response.body.len > STAPLE_MAX ? "is over 32 KiB"
                                                           : staple_parse(response.body, own->entry->leaf,
                                                                          own->entry->issuer, &own->staple);
    if (!problem && !staple_fresh(&own->staple, time(NULL)))
        problem = "is out of date";
    if (!problem)
        return;
    own->staple = (struct staple){ 0 };
    error_set(&job->error, "the answer of %.200s %s; if this lasts, replace the certificate or ask its CA",
              url, problem);
}

static void fetch(struct job *job) {
    struct staple_job *own = CONTAINER_OF(job, struct staple_job, job);
    STACK_OF(OPENSSL_STRING) *urls = X509_get1_ocsp(own->entry->leaf);
    error_set(&job->error, "the certificate names no responder");
    for (int i = 0; own->staple.der.len == 0 && i < sk_OPENSSL_STRING_num(urls); i++)
        fetch_from(own, sk_OPENSSL_STRING_value(urls, i));
    X509_email_free(urls);
}

static void on_fetched(struct job *job) {
    struct staple_job *own = CONTAINER_OF(job, struct staple_job, job);
    struct entry *entry = own->entry;
    int64_t now_ms = wall_clock_ms(), unit_ms = job->config->acme.retry_interval;
    own->staples->fetching--;
    entry->state = ENTRY_IDLE;
    if (job->jobs->stopping)
        return;
    free(entry->error);
    buffer_free(&entry->response);
    bool good = own->staple.der.len > 0 && buffer_append(&entry->response, own->staple.der);
    entry->error = good ? NULL : strdup(job->error.text);
    entry->next_fetch_ms = MAX(now_ms + (unit_ms << MIN(entry->failures, RETRY_DOUBLINGS_MAX)),
                               good ? (int64_t)own->staple.refresh * 1000 : now_ms + job->retry_after_ms);
    /* A responder that goes on sending an aging response is asked less and less often too. */
    entry->failures = good && (int64_t)own->staple.refresh * 1000 > now_ms ? 0 : entry->failures + 1;
    if (!good)
        log_warning("no OCSP staple was fetched: %s", job->error.text);
    link_host_each(&own->staples->agents->host, send_entry, entry);
}

static void entry_free(struct idmap_node *node, void *context) {
    struct entry *entry = CONTAINER_OF(node, struct entry, node);
    idmap_remove(&((struct staples *)context)->entries, node);
    X509_free(entry->leaf);
    X509_free(entry->issuer);
    buffer_free(&entry->response);
    free(entry->error);
    free(entry);
}

bool staples_request(struct staples *staples, struct channel *channel, struct bytes certificates) {
    struct entry *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return true; /* the HAgent asks again */
    const uint8_t *at = certificates.at;
    fresh->leaf = at ? d2i_X509(NULL, &at, (long)certificates.len) : NULL;
    fresh->issuer = fresh->leaf ? d2i_X509(NULL, &at, (long)certificates.len - (at - certificates.at)) : NULL;
    bool valid = fresh->issuer && staple_fingerprint(fresh->leaf, &fresh->fingerprint);
    fresh->node.key = node_name_hash(fresh->fingerprint.text);
    struct idmap_node *node = valid ? idmap_find(&staples->entries, fresh->node.key) : NULL;
    if (valid && !node && staples->entries.count < STAPLES_MAX &&
        idmap_insert(&staples->entries, &fresh->node))
        node = &fresh->node;
    else
        entry_free(&fresh->node, staples);
    ERR_clear_error();
    if (!node)
        return valid;
    struct entry *entry = CONTAINER_OF(node, struct entry, node);
    entry->asked_ms = wall_clock_ms();
    if (entry->asked_ms < entry->next_fetch_ms)
        send_entry(channel, entry);
    else if (entry->state == ENTRY_IDLE)
        entry->state = ENTRY_WANTED;
    return true;
}

static void advance(struct idmap_node *node, void *context) {
    struct staples *staples = context;
    struct entry *entry = CONTAINER_OF(node, struct entry, node);
    const struct config *config = staples->config;
    if (entry->state != ENTRY_FETCHING &&
        (!config->acme.ocsp ||
         wall_clock_ms() > MAX(entry->asked_ms, entry->next_fetch_ms) +
                               (int64_t)FORGET_AFTER_UNITS * config->acme.retry_interval)) {
        entry_free(node, staples);
        return;
    }
    struct staple_job *own =
        entry->state == ENTRY_WANTED && staples->fetching < STAPLE_JOBS_MAX ? malloc(sizeof *own) : NULL;
    if (!own)
        return;
    *own = (struct staple_job){ .job = { .run = fetch, .finish = on_fetched },
                                .staples = staples,
                                .entry = entry };
    if (job_start(staples->jobs, &own->job, config)) {
        entry->state = ENTRY_FETCHING;
        staples->fetching++;
    }
}

void staples_tick(struct staples *staples, const struct config *config) {
    staples->config = config;
    idmap_each(&staples->entries, advance, staples);
}

void staples_free(struct staples *staples) {
    idmap_each(&staples->entries, entry_free, staples);
    idmap_free(&staples->entries);
}
