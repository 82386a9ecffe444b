/* cssl role, cssl rekey and cssl revoke: the commands that add to the ledger. */
#include "cli/cluster/statements.h"

#include "cli/cluster/node.h"
#include "cli/commands.h"
#include "common/base/clock.h"

enum { RENEWED_WITHIN_SECONDS = 24 * 3600 };

/* Numbers follow the clock, so that a statement made without sight of an earlier one still outranks it. */
bool statement_supersede(struct cluster *cluster, enum statement_kind kind, const char *subject,
                         uint32_t value, struct error *error) {
    uint64_t last = ledger_number(cluster->ledger, kind, subject);
    if (last == UINT64_MAX)
        return error_set(
            error, "the ledger holds a statement that nothing can outrank, so the operator's credential has "
                   "been misused; replace the cluster's CA, and delete the agents' ledgers");
    uint64_t number = MAX(last + 1, clock_read_us(CLOCK_REALTIME) / 1000);
    return ledger_sign(cluster->ledger, cluster->credential,
                       &(struct statement_body){ kind, bytes_of_text(subject), number, value }, error);
}

bool statements_publish(struct cluster *cluster, struct error *error) {
    cluster_publish(cluster);
    unsigned told = 0;
    EACH_MEMBER (member, cluster) {
        if (member->status &&
            (uint64_t)member_number(member, "ticket_epoch") < ledger_ticket_epoch(cluster->ledger))
            return error_set(error, "%s did not accept the decree; its log says why",
                             member_label(member).text);
        told += member->status != NULL;
        if (member->status && json_is_false(json_object_get(member->status, "ledger_saved")))
            printf("%s obeys, but cannot store the decree; check its state_dir.\n",
                   member_label(member).text);
        else if (!member->status && !member_revoked(member))
            printf("%s is unreachable, and will learn of it from its peers.\n", member_label(member).text);
    }
    return told > 0 ||
           error_set(error, "no agent answers; the next command that reaches one passes the decree on");
}

static bool rekey(struct cluster *cluster, const struct arguments *arguments UNUSED, struct error *error) {
    if (!statement_supersede(cluster, STATEMENT_EPOCH, "", 0, error) || !statements_publish(cluster, error))
        return false;
    printf("The ticket keys are replaced; no earlier ticket resumes.\n");
    return true;
}

static void cover(struct statement_body *revocation, const struct certified *certified) {
    revocation->number = MAX(revocation->number, certified->issued_us); /* its issuer's clock may be ahead */
    revocation->value |= 1U << certified->role;
}

static void cover_issued_files(struct statement_body *revocation, const char *folder, const char *name) {
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        struct path path;
        struct error absent;
        struct certified certified;
        X509 *certificate = certificate_path(&path, folder, role, name, &absent)
                                ? certificate_load_own(path.text, &absent)
                                : NULL;
        if (certificate && certificate_read(certificate, &certified, &absent))
            cover(revocation, &certified);
        X509_free(certificate);
    }
}

static bool revoke_node(struct cluster *cluster, const struct arguments *arguments, struct error *error) {
    const char *name = arguments->operands[0], *folder = cluster->config->cluster.credentials.text;
    bool force = arguments->text[FLAG_FORCE];
    if (!node_name_valid(name))
        return error_set(error, "\"%s\" is not a node's name; `cssl status` lists them", name);
    struct statement_body revocation = { STATEMENT_REVOCATION, bytes_of_text(name),
                                         clock_read_us(CLOCK_REALTIME), 0 };
    EACH_MEMBER (member, cluster) {
        if (strcmp(member->name, name) != 0)
            continue;
        if (!member->certified.node[0] && !force)
            return error_set(error,
                             "%s runs on the shared credential %s.pem, which cannot be revoked for one node. "
                             "Give the other nodes a new one, from `cssl init --renew` or "
                             "`cssl issue`, reload them, and then run `cssl revoke --shared` with that role",
                             member_label(member).text, role_name(member->role));
        cover(&revocation, &member->certified);
    }
    cover_issued_files(&revocation, folder, name);
    if (revocation.value == 0 && !force)
        return error_set(error,
                         "no agent named %s answers, and %s holds no credential issued to it; check the "
                         "name, or add --force",
                         name, folder);
    revocation.value = revocation.value ? revocation.value : AGENTS;
    if (!ledger_sign(cluster->ledger, cluster->credential, &revocation, error) ||
        !statement_supersede(cluster, STATEMENT_EPOCH, "", 0, error) || !statements_publish(cluster, error))
        return false;
    printf("Every credential issued to %s so far is revoked, and the ticket keys are replaced.\n", name);
    return true;
}

/* It spares the credential that is in the folder now, so that one must be the replacement. */
static bool choose_shared(const struct cluster *cluster, enum role role, bool force,
                          struct statement_body *revocation, struct error *error) {
    struct path path;
    if (!certificate_path(&path, cluster->config->cluster.credentials.text, role, NULL, error))
        return false;
    if (!file_exists(path.text))
        return true;
    struct certified spared;
    X509 *certificate = certificate_load_own(path.text, error);
    bool read = certificate && certificate_read(certificate, &spared, error);
    X509_free(certificate);
    if (!read)
        return false;
    if (!force && spared.issued < time(NULL) - RENEWED_WITHIN_SECONDS)
        return error_set(error,
                         "%s is over a day old, and would go on working. If that is the lost one, first run "
                         "`cssl init --renew`; "
                         "if it is its replacement, add --force",
                         path.text);
    revocation->number = MAX(spared.issued_us, 1) - 1;
    return true;
}

static bool revoke_shared(struct cluster *cluster, const struct arguments *arguments, struct error *error) {
    enum role role;
    if (!role_parse(arguments->operands[0], &role))
        return error_set(error, "\"%s\" is not a role; with --shared, name the lost file without its .pem",
                         arguments->operands[0]);
    const char *name = role_name(role);
    bool force = arguments->text[FLAG_FORCE];
    struct statement_body revocation = { STATEMENT_SHARED_REVOCATION, bytes_of_text(name),
                                         clock_read_us(CLOCK_REALTIME), 1U << role };
    if (!choose_shared(cluster, role, force, &revocation, error))
        return false;
    EACH_MEMBER (member, cluster) {
        const struct certified *certified = &member->certified;
        if (!force && member->status && certified->role == role && !certified->node[0] &&
            certified->issued_us <= revocation.number)
            return error_set(error,
                             "%s still runs on an earlier %s.pem. Give it the new one and run `cssl reload`, "
                             "or add --force to shut it out",
                             member_label(member).text, name);
        if (!force && member_says(member, "version", "0.1.0"))
            return error_set(
                error,
                "%s runs release 0.1.0, which would still accept the credential; upgrade it, or add --force",
                member_label(member).text);
    }
    if (!ledger_sign(cluster->ledger, cluster->credential, &revocation, error) ||
        !statement_supersede(cluster, STATEMENT_EPOCH, "", 0, error) || !statements_publish(cluster, error))
        return false;
    printf("Every earlier %s.pem is revoked, and the ticket keys are replaced.\nThe one that is in %s now, "
           "if any, still works.\n",
           name, cluster->config->cluster.credentials.text);
    return true;
}

static bool check_role(const struct cluster *cluster, const char *name, unsigned roles, enum node_role wanted,
                       unsigned resting, struct error *error) {
    unsigned needed = wanted == NODE_BOTH ? 0 : (HAGENTS | DAGENTS) & ~resting;
    if (!(roles & (HAGENTS | DAGENTS)))
        return error_set(error, "%s is only a gagent, which has no role to change", name);
    for (enum role role = ROLE_HAGENT; role <= ROLE_DAGENT; role++) {
        if (role_in(role, needed & ~roles))
            return error_set(error, "%s has no %s that answers; start cssl-%s with --name %s first", name,
                             role_name(role), role_name(role), name);
        if (role_in(role, resting & roles) && node_is_last(cluster, name, role, false))
            return error_set(error,
                             "%s is the last %s at work, and a pool may not be empty; turn or start "
                             "another first",
                             name, role_name(role));
    }
    return true;
}

static bool change_role(struct cluster *cluster, const struct arguments *arguments, struct error *error) {
    const char *name = arguments->operands[0];
    enum node_role wanted;
    if (!node_role_parse(arguments->operands[1], &wanted))
        return error_set(error, "\"%s\" is not a role; use handshake, data, both or auto",
                         arguments->operands[1]);
    unsigned roles = node_roles(cluster, name, error);
    unsigned resting = wanted == NODE_HANDSHAKE ? DAGENTS : wanted == NODE_DATA ? HAGENTS : 0;
    if (roles == 0 || !check_role(cluster, name, roles, wanted, resting, error) ||
        !statement_supersede(cluster, STATEMENT_ROLE, name, wanted, error) ||
        !statements_publish(cluster, error))
        return false;
    EACH_MEMBER (member, cluster)
        if (node_has(name, member) && !member_says(member, "node_role", node_role_name(wanted)))
            return error_set(error, "%s did not accept the decree; its log says why",
                             member_label(member).text);
    json_int_t left;
    if (!node_await_empty(cluster, name, resting & roles, arguments->number[FLAG_TIMEOUT] * UINT64_C(1000),
                          &left, error))
        return false;
    printf("The role of %s is now %s.\n", name, node_role_name(wanted));
    if (left > 0)
        printf("It keeps %" JSON_INTEGER_FORMAT " that cannot move until they end.\n", left);
    return true;
}

bool role_command(const struct arguments *arguments, struct error *error) {
    return cluster_command(arguments, change_role, error);
}

bool rekey_command(const struct arguments *arguments, struct error *error) {
    return cluster_command(arguments, rekey, error);
}

bool revoke_command(const struct arguments *arguments, struct error *error) {
    return cluster_command(arguments, arguments->text[FLAG_SHARED] ? revoke_shared : revoke_node, error);
}
