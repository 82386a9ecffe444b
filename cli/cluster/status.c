/* cssl status. */
#include <unistd.h>

#include "cli/cluster/cluster.h"
#include "cli/cluster/status_table.h"
#include "cli/commands.h"
#include "common/admin/json_frame.h"

enum { DAY_SECONDS = 24 * 3600, EXPIRY_WARNING_DAYS = 30 };

#define CLEAR_SCREEN "\033[H\033[2J"

static void warn_of_expiry(json_t *warnings, const char *whose, const struct certified *certified) {
    long days = (long)(certified->expires - time(NULL) + DAY_SECONDS / 2) / DAY_SECONDS;
    if (days <= EXPIRY_WARNING_DAYS)
        json_array_append_new(
            warnings,
            json_sprintf("the credential of %s expires in %ld day%s; run `cssl %s`, copy the "
                         "new file, and run `cssl reload`",
                         whose, days, days == 1 ? "" : "s", certified->node[0] ? "issue" : "init --renew"));
}

static void warn_of_member(json_t *warnings, const struct member *member) {
    struct address_text label = member_label(member);
    if (!member->status) {
        json_array_append_new(warnings,
                              json_sprintf("%s is unreachable: %s", label.text, member->problem.text));
        return;
    }
    const json_t *own = json_object_get(member->status, "warnings");
    for (size_t i = 0; i < json_array_size(own); i++) {
        const char *text, *cure;
        if (json_unpack(json_array_get(own, i), "{ss ss}", "text", &text, "cure", &cure) == 0)
            json_array_append_new(warnings, json_sprintf("%s: %s; %s", label.text, text, cure));
    }
    warn_of_expiry(warnings, label.text, &member->certified);
    if (json_is_false(json_object_get(member->status, "ledger_saved")))
        json_array_append_new(warnings, json_sprintf("%s cannot store the operator's decrees; give it a "
                                                     "state_dir that it may write to",
                                                     label.text));
}

static json_t *describe(const struct member *member) {
    json_t *agent =
        json_pack("{ss? ss}", "name", member->name[0] ? member->name : NULL, "role", role_name(member->role));
    json_object_set_new(agent, "address", json_string(member->address.text));
    if (member->status) {
        json_object_update_missing(agent, member->status);
    } else {
        json_object_set_new(agent, "health", json_string(member_revoked(member) ? "revoked" : "unreachable"));
        json_object_set_new(agent, "error", json_string(member->problem.text));
    }
    return agent;
}

static bool print_status(struct cluster *cluster, const struct arguments *arguments, struct error *error) {
    json_t *agents = json_array(), *warnings = json_array();
    bool answered = false, watching = arguments->text[FLAG_WATCH];
    EACH_MEMBER (member, cluster) {
        json_array_append_new(agents, describe(member));
        warn_of_member(warnings, member);
        answered |= member->status != NULL;
    }
    warn_of_expiry(warnings, "the operator", credential_certified(cluster->credential));
    json_t *status = json_pack("{so so}", "agents", agents, "warnings", warnings);
    if (!status)
        return error_set(error, "out of memory");
    if (arguments->text[FLAG_JSON]) {
        (void)json_dumpf(status, stdout,
                         JSON_ENSURE_ASCII | JSON_REAL_PRECISION(JSON_REAL_DIGITS) |
                             JSON_INDENT(watching ? 0 : 2));
        putchar('\n');
    } else {
        if (watching)
            (void)fputs(isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "\n", stdout);
        status_table_print(status, stdout);
    }
    json_decref(status);
    return answered || watching || error_set(error, "no agent answers; is the cluster running?");
}

/* Each round of --watch starts afresh, and so follows the config, DNS and agents that come back. */
bool status_command(const struct arguments *arguments, struct error *error) {
    while (cluster_command(arguments, print_status, error)) {
        if (!arguments->text[FLAG_WATCH] || ferror(stdout))
            return true;
        sleep(1);
    }
    return false;
}
