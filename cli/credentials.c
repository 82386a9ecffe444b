/* cssl init and cssl issue. */
#include "cli/authority.h"
#include "cli/commands.h"

bool init_command(const struct arguments *arguments, struct error *error) {
    const char *folder = arguments->operands[0];
    unsigned days = arguments->number[FLAG_DAYS];
    if (arguments->text[FLAG_RENEW]) {
        if (!authority_renew(folder, days, error))
            return false;
        printf("Renewed gagent.pem, hagent.pem, dagent.pem, acme.pem and operator.pem in %s for %u days.\n"
               "Copy them to the agents, then run `cssl reload`. A node's own credential is renewed by "
               "`cssl issue`.\n",
               folder, days);
        return true;
    }
    if (!authority_create(folder, days, error))
        return false;
    printf("Made a cluster CA and credentials for %u days in %s:\n"
           "  ca.pem                              copy to every machine\n"
           "  gagent.pem, hagent.pem, dagent.pem  copy each only to the machines of its role\n"
           "  acme.pem                            copy to the one machine that runs `cssl acme`, if any\n"
           "  operator.pem, ca.key                keep with you; no agent needs them\n",
           days, folder);
    return true;
}

bool issue_command(const struct arguments *arguments, struct error *error) {
    const char *folder = arguments->operands[0], *node = arguments->operands[1];
    unsigned days = arguments->number[FLAG_DAYS];
    enum role role;
    if (!role_parse(arguments->operands[2], &role) || role == ROLE_OPERATOR)
        return error_set(error, "\"%s\" is not an agent's role; use gagent, hagent or dagent, or acme",
                         arguments->operands[2]);
    struct path path;
    if (!certificate_path(&path, folder, role, node, error) ||
        !authority_issue(folder, node, role, days, error))
        return false;
    printf("Made %s for %u days.\nCopy it and ca.pem to %s, in place of the shared %s.pem.\n", path.text,
           days, node, role_name(role));
    return true;
}
