/* The keys of [acme], and the checks that span them and the listeners' `domain`. */
#include <strings.h>

#include "common/config/key_table.h"
#include "common/config/validate.h"

/* clang-format off */
#define SECTION struct config_acme
static const struct config_key keys[] = {
    KEY(accept_terms, SWITCH, "no", PLAIN, "You agree to the CA's terms of service. Required for `domain`."),
    KEY(email, TEXT, NULL, PLAIN, "An address at which the CA can reach you."),
    KEY(directory, TEXT, "https://acme-v02.api.letsencrypt.org/directory", PLAIN, "The CA's ACME directory."),
    KEY(ca, PATH, NULL, PLAIN, "The roots that its HTTPS server is verified by. Unset: the system's."),
    KEY(state_dir, PATH, NULL, PLAIN,
        "Where the ACME client and each HAgent keep keys and certificates. Unset: with their other state."),
    KEY(user, TEXT, NULL, PLAIN, "The user that the ACME client changes to if it is started as root. Unset: `hagent_user`."),
    KEY(challenges, CHOICES, "http-01, tls-alpn-01, dns-01",
        CHOICES({ "http-01", 1 }, { "tls-alpn-01", 2 }, { "dns-01", 3 }),
        "The ways to prove control of a name, best first."),
    KEY(dns_hook, PATH, NULL, PLAIN, "The program that adds and removes TXT records. Required for wildcards."),
    KEY(dns_wait, DURATION, "30s", RANGE(0, SECONDS(3600)), "How long a new TXT record is given to spread."),
    KEY(eab_key_id, TEXT, NULL, PLAIN, "The key ID for external account binding."),
    KEY(eab_key_file, PATH, NULL, PLAIN, "A file whose first line is the HMAC key of that ID, in base64url."),
    KEY(profile, TEXT, NULL, PLAIN, "The certificate profile to order. Unset: the CA's default."),
    KEY(key_type, CHOICE, "ecdsa", CHOICES({ "ecdsa", ACME_KEY_ECDSA }, { "rsa", ACME_KEY_RSA }),
        "P-256 or RSA 2048, for new certificates."),
    KEY(retry_interval, DURATION, "1m", RANGE(100, SECONDS(3600)),
        "The first wait after a failed order; all other waits scale with it. Lower it only for a CA of your own."),
    KEY(ocsp, SWITCH, "no", PLAIN, "Fetch OCSP staples for all certificates that name a responder."),
};
/* clang-format on */

const char *config_acme_domain(const struct config_acme *acme, struct bytes name) {
    const char *domain =
        name_index_first(&acme->domain_index, bytes_after(name, bytes_start_with(name, "*.")));
    return domain && bytes_equal(bytes_of_text(domain), name) ? domain : NULL;
}

bool config_acme_can_answer(const struct config_acme *acme, const char *challenge, const char *domain) {
    if (strcmp(challenge, "dns-01") == 0)
        return acme->dns_hook.text;
    return domain[0] != '*' && (strcmp(challenge, "http-01") != 0 || acme->has_plain_port);
}

static bool check_domain(const struct parse_state *state, const struct config_text *domain) {
    const struct config_acme *acme = &state->config->acme;
    const char *name = domain->text;
    if (strchr(name, '_') || !name[strspn(name, "0123456789.")])
        return validate_refuse(
            state, domain->place,
            "domain takes DNS names of letters, digits and hyphens, not \"%s\"; use certificate for it",
            name);
    if (!acme->accept_terms)
        return validate_refuse(state, domain->place,
                               "a certificate for %s would be ordered from %s; read that CA's terms of "
                               "service, and add accept_terms = yes under [acme]",
                               name, acme->directory.text);
    if (acme->domains.count == ACME_DOMAINS_MAX)
        return validate_refuse(state, domain->place,
                               "there are more than %d domains; use wildcards, or certificate",
                               ACME_DOMAINS_MAX);
    for (size_t i = 0; i < acme->challenges.count; i++)
        if (config_acme_can_answer(acme, acme->challenges.items[i].text, name))
            return true;
    if (name[0] == '*')
        return validate_refuse(state, domain->place,
                               "the wildcard %s needs the challenge dns-01; add dns_hook = PROGRAM under "
                               "[acme], and keep dns-01 in challenges",
                               name);
    return validate_refuse(state, domain->place,
                           "no challenge can be answered for %s; http-01 needs a listener with "
                           "redirect_from, and dns-01 needs dns_hook",
                           name);
}

static bool add_domain(struct parse_state *state, const struct config_text *domain) {
    struct config_acme *acme = &state->config->acme;
    if (config_acme_domain(acme, bytes_of_text(domain->text)))
        return true;
    if (!check_domain(state, domain))
        return false;
    struct config_text *slot = ARENA_PUSH(state->arena, acme->domains.items, acme->domains.count);
    if (slot)
        *slot = *domain;
    return (slot && name_index_add(&acme->domain_index, state->arena, domain->text, domain->text)) ||
           error_set(state->error, "out of memory");
}

/* A contact is a mailto URL with one address and no fields (RFC 8555, 7.3). */
static bool email_valid(const char *email) {
    const char *at = strchr(email, '@');
    return at && at > email && at[1] && !strchr(at + 1, '@') && !strpbrk(email, ",?:<>");
}

static bool check_acme(struct parse_state *state, const struct parsed_section *section UNUSED) {
    const struct config *config = state->config;
    struct config_acme *acme = &state->config->acme;
    if (strncasecmp(acme->directory.text, "https://", strlen("https://")) != 0)
        return validate_refuse(state, acme->directory.place,
                               "directory must be a URL that starts with https://");
    if (acme->email.text && !email_valid(acme->email.text))
        return validate_refuse(state, acme->email.place, "email takes one address, as in admin@example.com");
    if (!acme->eab_key_id.text != !acme->eab_key_file.text)
        return validate_refuse(state,
                               acme->eab_key_id.text ? acme->eab_key_id.place : acme->eab_key_file.place,
                               "eab_key_id and eab_key_file go together; add the other");
    for (size_t i = 0; i < config->listener_count; i++)
        acme->has_plain_port = acme->has_plain_port || config->listeners[i].redirect_from.count > 0;
    for (size_t i = 0; i < config->listener_count; i++)
        for (size_t j = 0; j < config->listeners[i].domains.count; j++)
            if (!add_domain(state, &config->listeners[i].domains.items[j]))
                return false;
    return true;
}

const struct config_section acme_section = { "acme", keys, ARRAY_LEN(keys), check_acme };
