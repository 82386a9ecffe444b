/* A [route NAME] section. */
#pragma once

#include "common/config/types.h"

/* Picks a backend, a client-certificate policy or both. It applies when each of its lists that is not empty
 * has a match; the policy covers the names in `sni` and `host`. Names are lower case and may start with "*.".
 */
struct config_route {
    const char *name;
    struct config_place place;
    struct config_texts listeners, sni, host, alpn;
    const struct config_backend *backend; /* NULL: only a policy */
    struct config_client_policy client;
};
