/* cssl drain and cssl undrain. */
#include "cli/cluster/drain_server.h"
#include "cli/cluster/node.h"
#include "cli/commands.h"

enum { CUT_WAIT_MS = 10000 };

static bool drain(struct cluster *cluster, const struct arguments *arguments, struct error *error) {
    const char *name = arguments->operands[0];
    unsigned roles = node_roles(cluster, name, error), seconds = arguments->number[FLAG_TIMEOUT];
    for (enum role role = 0; !arguments->text[FLAG_FORCE] && role < ROLE_OPERATOR; role++)
        if (role_in(role, roles) && node_is_last(cluster, name, role, true))
            return error_set(error, "%s is the last %s that can serve; start another, or add --force", name,
                             role_name(role));
    if (roles == 0 || !node_ask(cluster, name, "drain", error))
        return false;
    printf("Draining %s.\n", name);
    json_int_t left;
    if (!node_await_empty(cluster, name, roles, seconds * UINT64_C(1000), &left, error))
        return false;
    if (left > 0) {
        printf("%u s have passed; cutting the %" JSON_INTEGER_FORMAT " that %s still carries.\n", seconds,
               left, name);
        if (!node_ask(cluster, name, "cut", error) ||
            !node_await_empty(cluster, name, roles, CUT_WAIT_MS, &left, error))
            return false;
    }
    if (left > 0)
        return error_set(error, "%s still gets work, since no other agent takes it; start another", name);
    printf("%s is drained and carries nothing. `cssl undrain` or a restart puts it back to work.\n", name);
    return true;
}

static bool undrain(struct cluster *cluster, const struct arguments *arguments, struct error *error) {
    const char *name = arguments->operands[0];
    if (node_roles(cluster, name, error) == 0 || !node_ask(cluster, name, "undrain", error))
        return false;
    printf("%s is no longer drained.\n", name);
    return true;
}

bool drain_command(const struct arguments *arguments, struct error *error) {
    return cluster_command(arguments, arguments->text[FLAG_SERVER] ? drain_server : drain, error);
}

bool undrain_command(const struct arguments *arguments, struct error *error) {
    return cluster_command(arguments, arguments->text[FLAG_SERVER] ? undrain_server : undrain, error);
}
