#include "common/admin/cluster_warnings.h"

#include <stdarg.h>
#include <time.h>

#include "common/admin/json_frame.h"
#include "common/admin/warnings.h"

enum { DAY_SECONDS = 24 * 3600 };

struct agent_label {
    char text[320];
};

static bool says(const json_t *object, const char *key, const char *value) {
    return strcmp(json_frame_string(object, key), value) == 0;
}

static struct agent_label label_of(const json_t *agent) {
    const char *name = json_frame_string(agent, "name");
    struct agent_label label;
    (void)snprintf(label.text, sizeof label.text, "%.16s %s%.280s", json_frame_string(agent, "role"),
                   *name ? "" : "at ", *name ? name : json_frame_string(agent, "address"));
    return label;
}

static bool answers(const json_t *agent) {
    return !says(agent, "health", "unreachable") && !says(agent, "health", "revoked");
}

PRINTF_LIKE(5, 6)
static void add(json_t *warnings, const char *kind, bool critical, const char *cure, const char *format,
                ...) {
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    json_array_append_new(warnings, warning_new(kind, critical, text, cure));
}

void cluster_warn_of_expiry(json_t *warnings, const char *whose, const json_t *credential) {
    const json_t *expires = json_object_get(credential, "expires");
    double days = (json_number_value(expires) - (double)time(NULL)) / DAY_SECONDS;
    if (expires && days < CREDENTIAL_WARNING_DAYS + 0.5)
        add(warnings, "credential_expiring", days < 1,
            json_is_true(json_object_get(credential, "shared"))
                ? "run `cssl init --renew`, copy the new file, and run `cssl reload`"
                : "run `cssl issue`, copy the new file, and run `cssl reload`",
            "the credential of %s expires in %.0f day%s", whose, MAX(days, 0),
            days >= 0.5 && days < 1.5 ? "" : "s");
}

static void warn_of_state(json_t *warnings, const json_t *agent) {
    struct agent_label label = label_of(agent);
    const char *error = json_frame_string(agent, "error");
    if (says(agent, "health", "revoked"))
        add(warnings, "revoked", false, "take it out of the members once it is gone for good",
            "%s is unreachable: %s", label.text, error);
    else if (says(agent, "health", "unreachable"))
        add(warnings, "unreachable", false, "start it, or take it out of the members",
            "%s is unreachable: %s", label.text, error);
    else if (says(agent, "health", "unready") && !says(agent, "duty", "draining"))
        add(warnings, "cannot_serve", true, "start an HAgent and a DAgent that it can reach",
            "%s cannot serve, since it lacks peers", label.text);
    cluster_warn_of_expiry(warnings, label.text, json_object_get(agent, "credential"));
    if (json_is_false(json_object_get(agent, "ledger_saved")))
        add(warnings, "ledger_not_saved", false, "give it a state_dir that it may write to",
            "%s cannot store the operator's decrees", label.text);
}

/* That each peer misses an agent which is down adds nothing to the warning that it is down. */
static bool is_about_a_dead_agent(const json_t *warning, const json_t *agents) {
    bool about_a_link = says(warning, "kind", "peer_unreachable") || says(warning, "kind", "pair_broken");
    for (size_t i = 0; about_a_link && i < json_array_size(agents); i++) {
        const json_t *agent = json_array_get(agents, i);
        struct agent_label place;
        int len = snprintf(place.text, sizeof place.text, " at %.300s", json_frame_string(agent, "address"));
        const char *found = answers(agent) ? NULL : strstr(json_frame_string(warning, "text"), place.text);
        if (found && (found[len] == ':' || found[len] == ','))
            return true;
    }
    return false;
}

/* `by_text` finds the entries that are in `warnings` already. */
static void merge_reported(json_t *warnings, json_t *by_text, const json_t *agent, const json_t *agents) {
    const json_t *reported = json_object_get(agent, "warnings");
    for (size_t i = 0; i < json_array_size(reported); i++) {
        const json_t *warning = json_array_get(reported, i);
        const char *text = json_frame_string(warning, "text");
        if (is_about_a_dead_agent(warning, agents))
            continue;
        if (!json_object_get(by_text, text)) {
            json_t *entry =
                warning_new(json_frame_string(warning, "kind"), says(warning, "severity", "critical"), text,
                            json_frame_string(warning, "cure"));
            json_object_set_new(entry, "agents", json_array());
            json_array_append(warnings, entry);
            json_object_set_new(by_text, text, entry);
        }
        json_array_append_new(json_object_get(json_object_get(by_text, text), "agents"),
                              json_frame_text(label_of(agent).text));
    }
}

/* The servers are then probably well, and the network is not. */
static void mark_if_partial(json_t *warning, size_t dagents) {
    if (!says(warning, "kind", "backend_down") ||
        json_array_size(json_object_get(warning, "agents")) >= dagents)
        return;
    json_object_set_new(warning, "text",
                        json_sprintf("%s, as seen from only %zu of %zu DAgents",
                                     json_frame_string(warning, "text"),
                                     json_array_size(json_object_get(warning, "agents")), dagents));
    json_object_set_new(
        warning, "cure",
        json_string("check the network and DNS between those DAgents and the servers, or drain them"));
}

/* `section` is NULL for a key of the agent's own object. It names one agent of each of the first two values.
 */
static void warn_if_they_differ(json_t *warnings, const json_t *agents, const char *section, const char *key,
                                const char *kind, const char *what, const char *cure) {
    const json_t *first = NULL, *first_value = NULL;
    for (size_t i = 0; i < json_array_size(agents); i++) {
        const json_t *agent = json_array_get(agents, i);
        const json_t *value = json_object_get(section ? json_object_get(agent, section) : agent, key);
        if (value && !first) {
            first = agent;
            first_value = value;
        } else if (value && !json_equal(value, first_value)) {
            add(warnings, kind, false, cure, "%s and %s run on %s", label_of(first).text,
                label_of(agent).text, what);
            return;
        }
    }
}

static void append_of_severity(json_t *sorted, const json_t *warnings, const char *severity) {
    for (size_t i = 0; i < json_array_size(warnings); i++)
        if (says(json_array_get(warnings, i), "severity", severity))
            json_array_append(sorted, json_array_get(warnings, i));
}

json_t *cluster_warnings(const json_t *agents) {
    json_t *warnings = json_array(), *by_text = json_object(), *sorted = json_array();
    size_t dagents = 0;
    for (size_t i = 0; i < json_array_size(agents); i++) {
        const json_t *agent = json_array_get(agents, i);
        warn_of_state(warnings, agent);
        merge_reported(warnings, by_text, agent, agents);
        dagents += says(agent, "role", "dagent") && json_object_get(agent, "warnings");
    }
    for (size_t i = 0; i < json_array_size(warnings); i++)
        mark_if_partial(json_array_get(warnings, i), dagents);
    warn_if_they_differ(warnings, agents, NULL, "config_digest", "configs_differ", "different configs",
                        "copy the same file to every node, and run `cssl reload`");
    warn_if_they_differ(
        warnings, agents, "credential", "ca", "cas_differ", "credentials of different CAs",
        "give every agent a credential of the new CA before you take the old one out of ca.pem");
    append_of_severity(sorted, warnings, "critical");
    append_of_severity(sorted, warnings, "warning");
    json_decref(warnings);
    json_decref(by_text);
    return sorted;
}
