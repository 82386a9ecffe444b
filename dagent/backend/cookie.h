/* The cookie of `balance = cookie`. Its value is the server's hash, encrypted under a key that every DAgent
 * derives from the config, so it needs no shared state and shows no address. */
#pragma once

#include "common/config/config.h"

struct sticky_cookie {
    char text[256]; /* the whole value of a Set-Cookie field */
};

/* The hash of the server that the value of a Cookie field names for this backend, or 0. */
uint64_t sticky_cookie_find(const struct config_backend *backend, struct bytes field_value);
MUST_CHECK bool sticky_cookie_format(const struct config_backend *backend, uint64_t server_hash,
                                     struct sticky_cookie *cookie);
