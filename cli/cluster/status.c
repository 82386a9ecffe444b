/* cssl status. */
#include <unistd.h>

#include "cli/cluster/cluster.h"
#include "cli/cluster/status_domains.h"
#include "cli/cluster/status_table.h"
#include "cli/commands.h"
#include "common/admin/cluster_warnings.h"
#include "common/admin/json_frame.h"

#define CLEAR_SCREEN "\033[H\033[2J"

/* The released form of a warning: one line, with the agents that report it in front and the cure after it. */
static json_t *as_line(const json_t *warning) {
    const json_t *agents = json_object_get(warning, "agents");
    struct buffer names = { 0 };
    for (size_t i = 0; i < json_array_size(agents); i++)
        if (!buffer_printf(&names, "%s%s", json_string_value(json_array_get(agents, i)),
                           i + 1 < json_array_size(agents) ? ", " : ": "))
            break;
    json_t *line = json_sprintf("%.*s%s; %s", (int)buffer_len(&names), names.data ? (char *)names.data : "",
                                json_frame_string(warning, "text"), json_frame_string(warning, "cure"));
    buffer_free(&names);
    return line;
}

static json_t *describe(const struct member *member) {
    json_t *agent =
        json_pack("{ss? ss}", "name", member->name[0] ? member->name : NULL, "role", role_name(member->role));
    json_object_set_new(agent, "address", json_string(member->address.text));
    if (member->status) {
        json_object_update_missing(agent, member->status);
    } else {
        json_object_set_new(agent, "health", json_string(member_revoked(member) ? "revoked" : "unreachable"));
        json_object_set_new(agent, "error", json_frame_text(member->problem.text));
    }
    return agent;
}

static json_t *describe_cluster(const struct cluster *cluster) {
    json_t *agents = json_array(), *lines = json_array();
    EACH_MEMBER (member, cluster)
        json_array_append_new(agents, describe(member));
    json_t *problems = cluster_warnings(agents);
    json_t *own = json_pack("{sb sI}", "shared", true, "expires",
                            (json_int_t)credential_certified(cluster->credential)->expires);
    cluster_warn_of_expiry(problems, "the operator", own);
    json_decref(own);
    for (size_t i = 0; i < json_array_size(problems); i++)
        json_array_append_new(lines, as_line(json_array_get(problems, i)));
    return json_pack("{so so so}", "agents", agents, "warnings", lines, "problems", problems);
}

static bool print_status(struct cluster *cluster, const struct arguments *arguments, struct error *error) {
    bool answered = false, watching = arguments->text[FLAG_WATCH];
    EACH_MEMBER (member, cluster)
        answered |= member->status != NULL;
    json_t *status = describe_cluster(cluster);
    if (!status)
        return error_set(error, "out of memory");
    status_domains_merge(status);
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
    size_t warnings = json_array_size(json_object_get(status, "warnings"));
    json_decref(status);
    if (!answered && !watching)
        return error_set(error, "no agent answers; is the cluster running?");
    return !arguments->text[FLAG_CHECK] || warnings == 0 ||
           error_set(error, "%zu warning%s", warnings, warnings == 1 ? "" : "s");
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
