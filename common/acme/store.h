/* Where the ACME client and the HAgents keep their files. */
#pragma once

#include "common/config/config.h"
#include "common/trust/file.h"

/* `cssl run` sets it, since the agents' own state folder is there temporary. */
#define ACME_STATE_VARIABLE "CSSL_ACME_STATE_DIR"

enum { ACME_BUNDLE_MAX = 64 * 1024 }; /* a key and its chain, as PEM */

/* The folder of ROLE_ACME or of ROLE_HAGENT. It may not exist yet. */
bool acme_store_folder(struct path *path, const struct config *config, enum role role, struct error *error);
/* FOLDER/NAME and the ending. A wildcard's star becomes an underscore, which no domain has. */
bool acme_domain_path(struct path *path, const char *folder, const char *name, const char *ending,
                      struct error *error);

/* Whom an ACME client that is root becomes, or NULL. */
static inline const char *acme_user(const struct config *config) {
    return config->acme.user.text ? config->acme.user.text : config->cluster.users[ROLE_HAGENT].text;
}

/* The name that a CA checks: a wildcard's is the one below its star. */
static inline const char *acme_base_name(const char *name) {
    return name[0] == '*' ? name + 2 : name;
}
