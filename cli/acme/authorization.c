#include "cli/acme/authorization.h"

#include <strings.h>

#include "cli/acme/dns_hook.h"
#include "cli/acme/jws.h"

static const char *const cures[CHALLENGE_KIND_COUNT] = {
    [CHALLENGE_HTTP] =
        "point the name's A and AAAA records at the GAgents, and let the internet reach their port 80",
    [CHALLENGE_TLS_ALPN] = ("point the name's A and AAAA records at the GAgents, and let the internet reach "
                            "their port 443 with no TLS proxy in between"),
    [CHALLENGE_DNS] = "check that dns_hook writes the TXT record, and raise dns_wait if it spreads slowly",
};

static bool read_authorization(struct order *order, struct bytes body, void *result, bool *waiting) {
    struct acme_authorization *authorization = result;
    /* The name is checked so that a CA cannot have us prove control of another. */
    if (!answer_authorization(&order->job.arena, body, authorization) ||
        strcasecmp(authorization->name, acme_base_name(order->record.name)) != 0)
        return ca_malformed(&order->ca, "authorization");
    *waiting = authorization->status == ACME_PENDING;
    return true;
}

/* The challenge that has been answered, perhaps before a restart; or CHALLENGE_KIND_COUNT. */
static enum challenge_kind answered_kind(const struct acme_authorization *authorization) {
    enum challenge_kind kind = 0;
    while (kind < CHALLENGE_KIND_COUNT &&
           (!authorization->challenges[kind].url || authorization->challenges[kind].status == ACME_PENDING))
        kind++;
    return kind;
}

/* Each new order takes the next of the usable kinds, so one blocked port does not block the name. */
static bool choose_kind(struct order *order, const struct acme_authorization *authorization,
                        enum challenge_kind *kind) {
    const struct config *config = order->job.config;
    enum challenge_kind usable[CHALLENGE_KIND_COUNT];
    size_t count = 0;
    for (size_t i = 0; i < config->acme.challenges.count && count < ARRAY_LEN(usable); i++)
        if (challenge_kind_parse(config->acme.challenges.items[i].text, kind) &&
            authorization->challenges[*kind].url &&
            config_acme_can_answer(&config->acme, config->acme.challenges.items[i].text, order->record.name))
            usable[count++] = *kind;
    if (count == 0)
        return error_set(&order->job.error,
                         "the CA offers no challenge that this config can answer; add redirect_from to the "
                         "listener or dns_hook to [acme], and list it in challenges");
    *kind = usable[(size_t)MAX(order->record.schedule.attempts - 1, 0) % count];
    return true;
}

bool authorization_remove_dns_record(struct order *order) {
    struct record *record = &order->record;
    struct error error;
    if (!record->dns_value[0])
        return false;
    if (order->job.config->acme.dns_hook.text &&
        !dns_hook_run(&order->job, "remove", acme_base_name(record->name), record->dns_value, &error))
        log_warning("%s", error.text);
    record->dns_value[0] = '\0';
    return true;
}

/* The value is stored first, so that the record is removed even if this process dies. */
static bool add_dns_record(struct order *order, const char *key_authorization) {
    struct job *job = &order->job;
    const char *value = base64url_digest(&job->arena, key_authorization);
    if (!value)
        return job_out_of_memory(job);
    authorization_remove_dns_record(order);
    bytes_to_text(bytes_of_text(value), order->record.dns_value, sizeof order->record.dns_value);
    return order_save(order) &&
           dns_hook_run(job, "add", acme_base_name(order->record.name), value, &job->error) &&
           job_sleep(job, job->config->acme.dns_wait);
}

static bool respond(struct order *order, const char *url, int64_t *retry_after_ms) {
    struct http_response response = { 0 };
    json_t *empty = json_object();
    bool done = empty ? ca_post(&order->ca, url, empty, "to start its check", &response)
                      : job_out_of_memory(&order->job);
    json_decref(empty);
    *retry_after_ms = response.retry_after_ms;
    return done;
}

static bool validate(struct order *order, const char *url, enum challenge_kind kind,
                     struct acme_authorization *authorization) {
    struct job *job = &order->job;
    const struct acme_challenge *offer = &authorization->challenges[kind];
    const char *thumbprint = jws_thumbprint(&job->arena, order->ca.account_key);
    struct published_challenge challenge = {
        .kind = kind,
        .subject = kind == CHALLENGE_HTTP ? offer->token : order->record.name,
        .key_authorization = thumbprint ? arena_printf(&job->arena, "%s.%s", offer->token, thumbprint) : NULL,
    };
    if (!challenge.key_authorization)
        return job_out_of_memory(job);
    bool unanswered = offer->status == ACME_PENDING;
    int64_t retry_after_ms = 0;
    bool done = (kind == CHALLENGE_DNS ? !unanswered || add_dns_record(order, challenge.key_authorization)
                                       : agents_publish(order->agents, job, &challenge)) &&
                (!unanswered || respond(order, offer->url, &retry_after_ms)) &&
                order_poll(order, url, retry_after_ms, read_authorization, authorization);
    if (kind != CHALLENGE_DNS)
        agents_withdraw(order->agents, &challenge, done);
    return done;
}

bool authorization_complete(struct order *order, const char *url, bool may_respond) {
    struct http_response response;
    struct acme_authorization authorization;
    bool pending = false;
    if (!ca_post(&order->ca, url, NULL, "to show its challenges", &response) ||
        !read_authorization(order, response.body, &authorization, &pending))
        return false;
    enum challenge_kind kind = answered_kind(&authorization);
    if (pending && !may_respond)
        return true;
    if (pending && ((kind == CHALLENGE_KIND_COUNT && !choose_kind(order, &authorization, &kind)) ||
                    !validate(order, url, kind, &authorization)))
        return false;
    if (authorization.status == ACME_VALID)
        return true;
    if (kind == CHALLENGE_KIND_COUNT)
        return ca_explain(&order->ca, "the authorization", authorization.problem, "a new order follows");
    const char *what = arena_printf(&order->job.arena, "the %s challenge", challenge_kind_name(kind));
    return ca_explain(&order->ca, what ? what : "the challenge", authorization.problem, cures[kind]);
}
