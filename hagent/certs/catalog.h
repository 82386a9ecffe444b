/* One listener's certificates, gathered from its files and looked up by server name. */
#pragma once

#include "common/config/names.h"
#include "hagent/certs/identity.h"

struct site { /* what answers for one name */
    const struct identity *by_kind[KIND_COUNT];
};

struct catalog {
    struct identity **identities;
    size_t count;
    struct name_index sites;
    const struct site *fallback; /* for an unknown name or none */
};

/* Every certificate is tried on `probe`, so that none can fail first in a handshake. Errors name the config's
 * file and line.
 */
bool catalog_load(struct catalog *catalog, struct loader *loader, const struct config_listener *listener,
                  SSL *probe);
/* An exact name beats a wildcard, which stands for one label (RFC 6125, 6.4.3). NULL if neither is there. */
const struct site *catalog_find(const struct catalog *catalog, struct bytes name);
