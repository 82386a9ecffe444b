/* One listener's certificates, looked up by server name. */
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

/* Decides which of the identities answer for each name now, and marks those that are superseded. */
bool catalog_index(struct catalog *catalog, struct loader *loader, const struct config_listener *listener);
/* An exact name beats a wildcard, which stands for one label (RFC 6125, 6.4.3). NULL if neither is there. */
const struct site *catalog_find(const struct catalog *catalog, struct bytes name);
/* Whether each of the names has a valid certificate that lasts at least until `expires`. */
bool catalog_covers(const struct catalog *catalog, const char *const *names, time_t expires, time_t now);
