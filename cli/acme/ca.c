#include "cli/acme/ca.h"

#include <pthread.h>

#include "cli/acme/jws.h"
#include "common/config/text_file.h"
#include "common/trust/certificate.h"

enum { NONCE_TRIES = 20, NONCE_MAX = 1024, MAC_KEY_FILE_MAX = 4096 };

#define CHECK_BINDING "check eab_key_id and eab_key_file under [acme]"

static const struct {
    const char *type, *cure;
} cures[] = {
    /* RFC 8555, 6.7 */
    { "caa", "allow this CA in the name's CAA record" },
    { "externalAccountRequired", CHECK_BINDING },
    { "invalidContact", "correct the email address" },
    { "unsupportedContact", "correct the email address" },
    { "invalidProfile", "change or remove profile under [acme]" },
    { "badCSR", "try another key_type under [acme]" },
    { "badPublicKey", "try another key_type under [acme]" },
    { "rateLimited", "it will be asked again when it allows" },
    { "rejectedIdentifier", "correct or remove this domain, or use a CA that serves it" },
    { "unsupportedIdentifier", "correct or remove this domain, or use a CA that serves it" },
    { "userActionRequired", "do what the CA asks" },
};

bool ca_explain(struct ca *ca, const char *what, struct acme_problem problem, const char *cure) {
    for (size_t i = 0; i < ARRAY_LEN(cures); i++)
        if (strcmp(problem.type, cures[i].type) == 0)
            cure = cures[i].cure;
    return error_set(&ca->job->error, "the CA refused %s (%.60s): %s; %s", what,
                     problem.type[0] ? problem.type : "no type",
                     problem.detail[0] ? problem.detail : "it gave no reason", cure);
}

bool ca_malformed(struct ca *ca, const char *what) {
    return error_set(&ca->job->error, "the CA's %s is not as RFC 8555 has it; check the URL of its directory",
                     what);
}

static bool is_problem(const struct ca *ca, const char *type) {
    return strcmp(ca->problem.type, type) == 0;
}

static void forget_error(struct job *job) {
    job->error_is_temporary = false;
    job->retry_after_ms = 0;
}

static bool fetch(struct ca *ca, const struct http_request *request, const char *what,
                  struct http_response *response) {
    struct job *job = ca->job;
    ca->problem = (struct acme_problem){ "", "" };
    if (!http_fetch(job, request, response))
        return false;
    if (base64url_valid(response->nonce) && strlen(response->nonce) <= NONCE_MAX) /* RFC 8555, 6.5.1 */
        ca->nonce = response->nonce;
    if (response->status / 100 == 2)
        return true;
    ca->problem = answer_problem(&job->arena, response->body);
    if (!ca->problem.type[0] && !(ca->problem.type = arena_printf(&job->arena, "HTTP %ld", response->status)))
        ca->problem.type = "";
    job->retry_after_ms = response->retry_after_ms;
    job->error_is_temporary = response->status >= 500 || is_problem(ca, "badNonce") ||
                              (response->status == 429 && response->retry_after_ms > 0);
    return ca_explain(ca, what, ca->problem,
                      job->error_is_temporary ? "if this lasts, look at the CA's status page"
                                              : "check the keys under [acme]");
}

bool ca_get(struct ca *ca, const char *url, const char *what, struct http_response *response) {
    return fetch(ca, &(struct http_request){ .url = url }, what, response);
}

bool ca_read_directory(struct ca *ca) {
    struct http_response response;
    return ca_get(ca, ca->job->config->acme.directory.text, "to show its directory", &response) &&
           (answer_directory(&ca->job->arena, response.body, &ca->directory) ||
            ca_malformed(ca, "directory"));
}

static bool have_nonce(struct ca *ca) {
    struct http_response response;
    return ca->nonce || (fetch(ca, &(struct http_request){ .url = ca->directory.new_nonce, .head = true },
                               "a nonce", &response) &&
                         (ca->nonce || ca_malformed(ca, "nonce")));
}

/* A bad nonce is routine, and its refusal brings a good one (RFC 8555, 6.5). */
bool ca_post(struct ca *ca, const char *url, const json_t *payload, const char *what,
             struct http_response *response) {
    for (int tries = 1; have_nonce(ca); tries++) {
        const char *body = jws_sign(&ca->job->arena, &(struct jws_request){ ca->account_key, ca->account_url,
                                                                            url, ca->nonce, payload });
        if (!body)
            return job_out_of_memory(ca->job);
        ca->nonce = NULL;
        struct http_request request = { .url = url,
                                        .content_type = "application/jose+json",
                                        .body = bytes_of_text(body) };
        if (fetch(ca, &request, what, response))
            return true;
        if (!is_problem(ca, "badNonce") || tries == NONCE_TRIES)
            break;
        forget_error(ca->job);
    }
    return false;
}

static void release_key(void *key) {
    EVP_PKEY_free(key);
}

/* The key is on disk before the CA sees it, so that no crash leaves an account without its key. */
static bool have_account_key(struct ca *ca, const char *folder) {
    struct job *job = ca->job;
    struct path path;
    if (!path_format(&path, &job->error, "%s/account.key", folder))
        return false;
    bool exists = file_exists(path.text);
    ca->account_key =
        exists ? certificate_load_key(path.text, &job->error) : EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    if (exists && !ca->account_key)
        return error_set(
            &job->error,
            "%s cannot be read as a private key of mode 600; restore it, or remove it to get a new account",
            path.text);
    if (!arena_adopt(&job->arena, ca->account_key, release_key))
        return job_out_of_memory(job);
    return exists || certificate_store(path.text, NULL, ca->account_key, false, &job->error) ||
           job_fail_temporarily(job);
}

static bool add_binding(struct ca *ca, json_t *request) {
    struct job *job = ca->job;
    const struct config_acme *acme = &job->config->acme;
    if (!acme->eab_key_id.text)
        return !ca->directory.needs_binding ||
               error_set(&job->error,
                         "this CA serves only its customers; get a key for external account binding from it, "
                         "and set eab_key_id and eab_key_file under [acme]");
    struct buffer file = { .secret = true }, text = { .secret = true };
    bool done = text_file_read(acme->eab_key_file.text, MAC_KEY_FILE_MAX, &file, &job->error) &&
                (text_normalise(buffer_bytes(&file), &text) || job_out_of_memory(job));
    struct bytes rest = buffer_bytes(&text),
                 mac_key = base64url_decode(&job->arena, text_trim(text_next_line(&rest)));
    buffer_free(&file);
    buffer_free(&text);
    if (!done || mac_key.len == 0)
        return done &&
               error_set(&job->error,
                         "the first line of %s is not a key in base64url; put the CA's HMAC key there",
                         acme->eab_key_file.text);
    json_t *binding = jws_bind_account(&job->arena, ca->account_key, ca->directory.new_account,
                                       acme->eab_key_id.text, mac_key);
    explicit_bzero((void *)mac_key.at, mac_key.len);
    return json_object_set_new(request, "externalAccountBinding", binding) == 0 || job_out_of_memory(job);
}

static bool create_account(struct ca *ca, json_t *contacts, struct http_response *response) {
    struct job *job = ca->job;
    json_t *request =
        json_pack("{sb sO*}", "termsOfServiceAgreed", job->config->acme.accept_terms, "contact", contacts);
    bool done = (request || job_out_of_memory(job)) && add_binding(ca, request) &&
                ca_post(ca, ca->directory.new_account, request, "to make an account", response);
    if (!done && job->config->acme.eab_key_id.text &&
        (is_problem(ca, "unauthorized") || is_problem(ca, "malformed")))
        ca_explain(ca, "to make an account", ca->problem, CHECK_BINDING);
    json_decref(request);
    return done;
}

/* An old address must not keep a certificate from being renewed, so a refusal is only logged. */
static void update_contact(struct ca *ca, json_t *contacts) {
    struct http_response response;
    json_t *request = json_pack("{sO}", "contact", contacts);
    if (request && !ca_post(ca, ca->account_url, request, "the new email address", &response))
        log_warning("%s", ca->job->error.text);
    forget_error(ca->job);
    json_decref(request);
}

/* The account is looked up by its key each time (RFC 8555, 7.3.1), which also copes with a CA that has lost
 * it. */
static bool find_account(struct ca *ca, json_t *contacts) {
    struct http_response response;
    struct acme_account account;
    json_t *query = json_pack("{sb}", "onlyReturnExisting", true);
    if (!query)
        return job_out_of_memory(ca->job);
    bool found = ca_post(ca, ca->directory.new_account, query, "to look up the account", &response);
    json_decref(query);
    if (!found && (!is_problem(ca, "accountDoesNotExist") || !create_account(ca, contacts, &response)))
        return false;
    if (!answer_url_valid(response.location) || !answer_account(&ca->job->arena, response.body, &account))
        return ca_malformed(ca, "account");
    if (account.status != ACME_VALID)
        return error_set(
            &ca->job->error,
            "the CA has closed the account; remove account.key from the state folder to get a new one");
    ca->account_url = response.location;
    /* Some CAs keep no addresses, and so never show one. */
    if (found && contacts && strcmp(account.contact, json_string_value(json_array_get(contacts, 0))) != 0)
        update_contact(ca, contacts);
    return true;
}

bool ca_log_in(struct ca *ca, const char *folder) {
    static pthread_mutex_t one_at_a_time =
        PTHREAD_MUTEX_INITIALIZER; /* or two first orders make two accounts */
    const char *email = ca->job->config->acme.email.text;
    json_t *contacts = email ? json_pack("[s+]", "mailto:", email) : NULL;
    pthread_mutex_lock(&one_at_a_time);
    bool done = job_sleep(ca->job, 0) && have_account_key(ca, folder) && find_account(ca, contacts);
    pthread_mutex_unlock(&one_at_a_time);
    json_decref(contacts);
    return done;
}
