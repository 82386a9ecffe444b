/* The [acme] section, and the names in all listeners' `domain`. */
#pragma once

#include "common/config/names.h"
#include "common/config/types.h"

enum { ACME_DOMAINS_MAX = 5000 };

enum acme_key_type { ACME_KEY_ECDSA, ACME_KEY_RSA };

struct config_acme {
    bool accept_terms;
    struct config_text email, directory, ca, state_dir, user, profile;
    struct config_texts challenges;
    struct config_text dns_hook;
    uint32_t dns_wait;
    struct config_text eab_key_id, eab_key_file;
    enum acme_key_type key_type;
    uint32_t retry_interval;
    bool ocsp;
    /* From the listeners: */
    struct config_texts domains; /* without repeats */
    struct name_index domain_index;
    bool has_plain_port; /* some listener has redirect_from */
};

/* Whether there is any work for the ACME client. */
static inline bool config_acme_is_used(const struct config_acme *acme) {
    return acme->domains.count > 0 || acme->ocsp;
}

/* The config's own copy of the name, or NULL if no listener has it in `domain`. */
const char *config_acme_domain(const struct config_acme *acme, struct bytes name);
/* `challenge` is an item of `challenges`. */
bool config_acme_can_answer(const struct config_acme *acme, const char *challenge, const char *domain);
