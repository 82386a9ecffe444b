/* What an HAgent tells the operator about the ACME client and its names. */
#include "common/base/metrics.h"
#include "hagent/acme_link.h"

enum { DOMAINS_LISTED_MAX = 500, CLIENT_GRACE_MS = 5000 };

static const char *text_of(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static json_int_t number_of(const json_t *state, const char *key) {
    return json_integer_value(json_object_get(state, key));
}

/* Without the client, a state would go on saying "valid" while the certificate runs out. */
static json_t *state_of(const struct acme_link *link, const char *name) {
    return link->clients > 0 ? json_object_get(link->states, name) : NULL;
}

static const char *state_name(const json_t *state) {
    return state ? text_of(state, "state") : "unknown";
}

static void list_domains(const struct acme_link *link, bool valid, json_t *list) {
    const struct config_texts *domains = &link->agent->config->acme.domains;
    for (size_t i = 0; i < domains->count && json_array_size(list) < DOMAINS_LISTED_MAX; i++) {
        const char *name = domains->items[i].text;
        json_t *state = state_of(link, name);
        if ((strcmp(state_name(state), "valid") == 0) == valid)
            json_array_append_new(list, state ? json_incref(state)
                                              : json_pack("{ss ss sn sn si sn}", "name", name, "state",
                                                          state_name(NULL), "expires", "next_renewal",
                                                          "failures", 0, "error"));
    }
}

void acme_status_describe(const struct acme_link *link, json_t *status) {
    size_t count = link->agent->config->acme.domains.count;
    if (count == 0)
        return;
    json_t *list = json_array();
    list_domains(link, false, list);
    list_domains(link, true, list);
    json_object_set_new(status, "domains", list);
    json_object_set_new(status, "domains_total", json_integer((json_int_t)count));
}

static bool render_numbers(const struct acme_link *link, struct buffer *out, const char *metric,
                           const char *key, const char *help) {
    const struct config_texts *domains = &link->agent->config->acme.domains;
    bool ok = metrics_render_heading(out, METRIC_GAUGE, metric, help);
    for (size_t i = 0; ok && i < domains->count; i++) {
        const json_t *state = state_of(link, domains->items[i].text);
        ok = !state || buffer_printf(out, "%s{name=\"%s\"} %" JSON_INTEGER_FORMAT "\n", metric,
                                     domains->items[i].text, number_of(state, key));
    }
    return ok;
}

/* The last error is a label, so that an alert can quote it. A name has only this one series at a time. */
static bool render_state(const char *name, const json_t *state, struct buffer *out) {
    const char *error = text_of(state, "error");
    return buffer_printf(out, "cssl_acme_state{name=\"%s\",state=\"", name) &&
           metrics_render_label(out, state_name(state)) && buffer_printf(out, "\",error=\"") &&
           metrics_render_label(out, error ? error : "") && buffer_printf(out, "\"} 1\n");
}

bool acme_status_render_metrics(const struct acme_link *link, struct buffer *out) {
    const struct config_texts *domains = &link->agent->config->acme.domains;
    bool ok = metrics_render_heading(out, METRIC_GAUGE, "cssl_acme_state",
                                     "Each domain's state and last error; always 1.");
    for (size_t i = 0; ok && i < domains->count; i++)
        ok = render_state(domains->items[i].text, state_of(link, domains->items[i].text), out);
    return ok &&
           render_numbers(link, out, "cssl_acme_next_renewal_timestamp_seconds", "next_renewal",
                          "When each domain is ordered next.") &&
           render_numbers(link, out, "cssl_acme_failures", "failures",
                          "How often in a row each domain's order has failed.");
}

/* An error ends with its cure, after the last semicolon. */
static void warn_of_error(struct warnings *warnings, const char *subject, const char *name,
                          const char *error) {
    const char *cure = strrchr(error, ';');
    warnings_add(warnings, WARNING_ACME_FAILING, cure && cure[1] ? cure + 2 : "see the ACME client's log",
                 "%s %s: %.*s", subject, name, (int)(cure ? (size_t)(cure - error) : strlen(error)), error);
}

static void warn_of_missing_certificates(const struct config *config, const struct sites *sites,
                                         struct warnings *warnings) {
    for (size_t i = 0; i < config->listener_count; i++) {
        const struct config_listener *listener = &config->listeners[i];
        for (size_t j = 0; j < listener->domains.count; j++)
            if (!sites_has_name(sites, listener->name, listener->domains.items[j].text))
                warnings_add(warnings, WARNING_CERTIFICATE_MISSING,
                             "wait for its first order, or cure what makes that fail",
                             "%s has no certificate yet", listener->domains.items[j].text);
    }
}

void acme_status_warn(struct acme_link *link, const struct sites *sites, struct warnings *warnings) {
    const struct config *config = link->agent->config;
    const char *key;
    json_t *each;
    struct error problem;
    if (!config_acme_is_used(&config->acme))
        return;
    warn_of_missing_certificates(config, sites, warnings);
    if (link->clients == 0 && link->agent->loop->scheduler.now_ms >= link->unlinked_ms + CLIENT_GRACE_MS)
        warnings_add(warnings, WARNING_ACME_FAILING,
                     "run `cssl acme` on one node, and let it reach every HAgent",
                     "no ACME client is linked, so nothing is renewed");
    if (link->clients > 1)
        warnings_add(warnings, WARNING_ACME_FAILING, "stop all but one",
                     "several ACME clients are linked, and each places its own orders");
    if (write_queue_problem(&link->files, &problem))
        warn_of_error(warnings, "a new certificate or staple", "is not served", problem.text);
    json_object_foreach(link->states, key, each) {
        if (text_of(each, "error"))
            warn_of_error(warnings, "the order for", key, text_of(each, "error"));
    }
    json_object_foreach(link->staples, key, each) {
        if (text_of(each, "error"))
            warn_of_error(warnings, "the OCSP staple for", text_of(each, "file"), text_of(each, "error"));
    }
}
