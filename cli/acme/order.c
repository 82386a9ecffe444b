#include "cli/acme/order.h"

#include <unistd.h>

#include "cli/acme/authorization.h"
#include "common/trust/certificate.h"

enum { POLL_FIRST_MS = 100, POLL_MAX_MS = 5000, POLL_TOTAL_MS = 3 * 60 * 1000, RSA_BITS = 2048 };

bool order_save(struct order *order) {
    return record_save(&order->record, &order->job.error) || job_fail_temporarily(&order->job);
}

bool order_poll(struct order *order, const char *url, int64_t retry_after_ms,
                bool (*read)(struct order *, struct bytes body, void *result, bool *waiting), void *result) {
    struct http_response response = { .retry_after_ms = retry_after_ms };
    uint64_t deadline_ms = clock_monotonic_ms() + POLL_TOTAL_MS;
    bool waiting = true;
    for (int64_t pause_ms = POLL_FIRST_MS; waiting; pause_ms = MIN(2 * pause_ms, POLL_MAX_MS)) {
        int64_t wait_ms = MAX(pause_ms, response.retry_after_ms);
        if (clock_monotonic_ms() + (uint64_t)wait_ms > deadline_ms) { /* frees the thread for another name */
            order->job.retry_after_ms = response.retry_after_ms;
            error_set(&order->job.error,
                      "the CA is still working on the order; if this lasts, look at its status page");
            return job_fail_temporarily(&order->job);
        }
        if (!job_sleep(&order->job, wait_ms) ||
            !ca_post(&order->ca, url, NULL, "to show its progress", &response) ||
            !read(order, response.body, result, &waiting))
            return false;
    }
    return true;
}

static bool read_order(struct order *order, struct bytes body, void *result, bool *waiting) {
    struct acme_order *state = result;
    if (!answer_order(&order->job.arena, body, state))
        return ca_malformed(&order->ca, "order");
    *waiting = state->status == ACME_PENDING || state->status == ACME_PROCESSING;
    return true;
}

static bool check_profile(struct order *order) {
    const char *profile = order->job.config->acme.profile.text, *offered = order->ca.directory.profiles;
    const char *word = profile ? arena_printf(&order->job.arena, " %s ", profile) : "";
    if (!word)
        return job_out_of_memory(&order->job);
    return strstr(offered, word) ||
           error_set(&order->job.error, "the CA has no profile \"%s\"; remove profile under [acme]%s%.*s",
                     profile, offered[1] ? ", or choose from:" : "", (int)strlen(offered) - 1, offered);
}

static bool send_order(struct order *order, const char *replaces, struct http_response *response) {
    json_t *request =
        json_pack("{s[{ss ss}] ss* ss*}", "identifiers", "type", "dns", "value", order->record.name,
                  "profile", order->job.config->acme.profile.text, "replaces", replaces);
    bool done = request ? ca_post(&order->ca, order->ca.directory.new_order, request, "the order", response)
                        : job_out_of_memory(&order->job);
    json_decref(request);
    return done;
}

static void count_attempt(struct order *order) {
    if (!order->counted)
        schedule_count_attempt(&order->record.schedule, &order->record.issued,
                               order->job.config->acme.retry_interval, wall_clock_ms());
    order->counted = true;
}

/* The key and the back-off are on disk before the CA hears of the order, so a crash loop cannot repeat it. */
static bool prepare_order(struct order *order) {
    struct job *job = &order->job;
    struct path path;
    EVP_PKEY *key = job->config->acme.key_type == ACME_KEY_RSA
                        ? EVP_PKEY_Q_keygen(NULL, NULL, "RSA", (size_t)RSA_BITS)
                        : EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    bool stored = (key || job_out_of_memory(job)) &&
                  record_path(&order->record, ".next", &path, &job->error) &&
                  certificate_store(path.text, NULL, key, true, &job->error);
    EVP_PKEY_free(key);
    if (!stored)
        return job_fail_temporarily(job);
    count_attempt(order);
    return order_save(order);
}

static bool place_order(struct order *order, struct http_response *response) {
    struct record *record = &order->record;
    const char *replaces =
        order->ca.directory.renewal_info && record->issued.renewal_id[0] ? record->issued.renewal_id : NULL;
    if (!check_profile(order) || !prepare_order(order))
        return false;
    bool placed = send_order(order, replaces, response);
    /* A CA refuses `replaces` if another order has used it, or if the account is a new one (RFC 9773, 5). */
    if (!placed && replaces && !order->job.error_is_temporary &&
        strcmp(order->ca.problem.type, "rateLimited") != 0)
        placed = send_order(order, NULL, response);
    if (!placed)
        return false;
    if (!answer_url_valid(response->location))
        return ca_malformed(&order->ca, "order");
    bytes_to_text(bytes_of_text(response->location), record->order_url, sizeof record->order_url);
    return order_save(order);
}

static bool finalize(struct order *order, EVP_PKEY *key, struct acme_order *state) {
    struct http_response response = { 0 };
    json_t *request = json_pack("{ss}", "csr", chain_request(&order->job.arena, key, order->record.name));
    bool waiting = false,
         done = request ? ca_post(&order->ca, state->finalize, request, "to issue the certificate", &response)
                        : job_out_of_memory(&order->job);
    json_decref(request);
    return done && read_order(order, response.body, state, &waiting) &&
           (!waiting ||
            order_poll(order, order->record.order_url, response.retry_after_ms, read_order, state));
}

static bool download(struct order *order, EVP_PKEY *key, const char *url) {
    struct job *job = &order->job;
    struct record *record = &order->record;
    struct http_response response = { 0 };
    struct buffer bundle = { .secret = true };
    struct issued issued;
    struct path path;
    if (!ca_post(&order->ca, url, NULL, "to send the certificate", &response))
        return false;
    bool done = chain_accept(response.body, key, record->name, &issued, &bundle, &job->error) &&
                (buffer_len(&bundle) <= ACME_BUNDLE_MAX || error_set(&job->error, "it is over 64 KiB"));
    if (!done)
        error_prefix(&job->error, "the CA must look into a certificate that it sent: ");
    else if (issued.expires_ms <= wall_clock_ms())
        done = error_set(&job->error, "the new certificate has expired already; check this machine's clock");
    else if (!record_path(record, ".pem", &path, &job->error) ||
             !file_replace(path.text, buffer_bytes(&bundle), 0600, &job->error))
        done = job_fail_temporarily(job);
    else
        record->issued = issued;
    buffer_free(&bundle);
    return done;
}

static bool complete(struct order *order, struct acme_order *state) {
    struct path path;
    EVP_PKEY *key = record_path(&order->record, ".next", &path, &order->job.error)
                        ? certificate_load_key(path.text, &order->job.error)
                        : NULL;
    if (!key)
        return error_set(&order->job.error, "the key of the open order is lost; a new order follows");
    bool done = (state->status != ACME_READY || finalize(order, key, state)) &&
                (state->status == ACME_VALID ||
                 ca_explain(&order->ca, "the order", state->problem, "a new order follows")) &&
                download(order, key, state->certificate);
    EVP_PKEY_free(key);
    return done;
}

/* The states of RFC 8555, 7.1.6. An order that was left by a restart may be in any of them. */
static bool obtain(struct order *order) {
    struct record *record = &order->record;
    struct http_response response = { 0 };
    struct acme_order state;
    bool waiting = false;
    if (!ca_read_directory(&order->ca) || !ca_log_in(&order->ca, record->folder))
        return false;
    order->counted = record->order_url[0];
    if (!(order->counted ? ca_post(&order->ca, record->order_url, NULL, "to show the open order", &response)
                         : place_order(order, &response)) ||
        !read_order(order, response.body, &state, &waiting))
        return false;
    /* An invalid order rarely says why, but its authorization does. */
    for (size_t i = 0;
         (state.status == ACME_PENDING || state.status == ACME_INVALID) && i < state.authorization_count; i++)
        if (!authorization_complete(order, state.authorizations[i], state.status == ACME_PENDING))
            return false;
    return (!waiting || order_poll(order, record->order_url, 0, read_order, &state)) &&
           complete(order, &state);
}

static void save_or_log(const struct record *record) {
    struct error error;
    if (!record_save(record, &error))
        log_error("%s: %s", record->name, error.text);
}

void order_run(struct job *job) {
    struct order *order = CONTAINER_OF(job, struct order, job);
    struct record *record = &order->record;
    order->ca.job = job;
    order->obtained = obtain(order);
    if (!order->obtained && job->jobs->stopping)
        return; /* the next start continues from what is stored */
    if (order->obtained) {
        schedule_note_success(&record->schedule, &record->issued, wall_clock_ms(), record_random());
        job->error.text[0] = '\0';
    } else {
        if (!job->error_is_temporary)
            count_attempt(order);
        schedule_note_failure(&record->schedule, job->retry_after_ms, job->config->acme.retry_interval,
                              wall_clock_ms());
    }
    record->error = job->error;
    bool closed = order->obtained || !job->error_is_temporary;
    if (closed)
        record->order_url[0] = '\0';
    save_or_log(record);
    struct path key;
    if (closed && record_path(record, ".next", &key, &job->error))
        unlink(key.text);
    if (closed && authorization_remove_dns_record(order))
        save_or_log(record);
}

void order_check_window(struct job *job) {
    struct order *order = CONTAINER_OF(job, struct order, job);
    struct record *record = &order->record;
    struct ca *ca = &order->ca;
    struct http_response response = { 0 };
    struct acme_window window;
    ca->job = job;
    const char *base = ca_read_directory(ca) ? ca->directory.renewal_info : NULL;
    const char *url = base ? arena_printf(&job->arena, "%s%s%s", base,
                                          base[strlen(base) - 1] == '/' ? "" : "/", record->issued.renewal_id)
                           : NULL;
    bool known = url && ca_get(ca, url, "its renewal information", &response) &&
                 (answer_window(&job->arena, response.body, &window) ||
                  error_set(&job->error, "the CA's renewal information is malformed"));
    if (job->jobs->stopping)
        return;
    if (!known && job->error.text[0])
        log_warning("%s: the time of renewal stays as it is, since %s", record->name, job->error.text);
    if (known && window.explanation_url[0] && window.start_ms != record->schedule.window_start_ms)
        log_info("%s: the CA explains its time of renewal at %s", record->name, window.explanation_url);
    schedule_note_window(&record->schedule, &record->issued, known ? &window : NULL,
                         known ? response.retry_after_ms : job->retry_after_ms,
                         job->config->acme.retry_interval, wall_clock_ms(), record_random());
    save_or_log(record);
}
