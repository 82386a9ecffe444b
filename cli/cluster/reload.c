#include "cli/cluster/reload.h"

#include "cli/commands.h"

enum { RELOAD_WAIT_MS = 120 * 1000 };

/* A new listener must be known to those who serve it before a GAgent accepts for it. Every operator also
 * prepares the agents in this one order, so two reloads at once queue at the first agent and cannot deadlock.
 */
static const enum role order[] = { ROLE_HAGENT, ROLE_DAGENT, ROLE_GAGENT };

static bool knows_two_steps(const struct member *member) {
    return !member_says(member, "version", "0.1.0");
}

/* After a failure, closing the links makes the agents drop what they have prepared. */
static bool prepare_all(struct cluster *cluster, struct error *error) {
    for (size_t i = 0; i < ARRAY_LEN(order); i++) {
        EACH_MEMBER (member, cluster) {
            struct error why;
            if (member->role == order[i] && member->status && knows_two_steps(member) &&
                !member_ask(member, "prepare_reload", RELOAD_WAIT_MS, &why))
                return error_set(error, "%s\nEvery agent keeps the old config.", why.text);
        }
    }
    return true;
}

bool reload_cluster(struct cluster *cluster, FILE *progress, unsigned may_miss, struct error *error) {
    if (!prepare_all(cluster, error))
        return false;
    unsigned missed = 0;
    for (size_t i = 0; i < ARRAY_LEN(order); i++) {
        EACH_MEMBER (member, cluster) {
            struct error why;
            if (member->role != order[i] || member_revoked(member))
                continue;
            if (member_ask(member, knows_two_steps(member) ? "commit_reload" : "reload", RELOAD_WAIT_MS,
                           &why)) {
                if (progress)
                    (void)fprintf(progress, "%s: reloaded\n", member_label(member).text);
            } else if (member->reply) {
                return error_set(error, "%s\nIt and the agents after it keep the old config.", why.text);
            } else {
                (void)fprintf(stderr, "%s\n", why.text);
                missed++;
            }
        }
    }
    return missed <= may_miss || error_set(error, "%u could not be reached, and did not reload", missed);
}

static bool reload(struct cluster *cluster, const struct arguments *arguments UNUSED, struct error *error) {
    return reload_cluster(cluster, stdout, 0, error);
}

bool reload_command(const struct arguments *arguments, struct error *error) {
    return cluster_command(arguments, reload, error);
}
