/* The keys that shape requests. A route has them, and so has a listener, as the default for its routes. */
#pragma once

#include "common/config/types.h"

enum { RULE_FIELDS_MAX = 64 }; /* lines of each header key in one section */
#define HSTS_OFF UINT32_MAX

struct config_access {
    struct config_networks allow, deny;
};

struct config_rules {
    struct config_access access;
    struct config_text redirect;
    uint32_t redirect_status;
    bool strip_path;
    struct config_fields request_headers, response_headers;
    struct config_fields removed_request_headers, removed_response_headers;
    uint64_t hsts;                          /* HSTS_OFF by default */
    uint64_t max_body_size, buffer_request; /* 0: off */
    uint32_t max_request_rate;              /* 0: no limit */
    uint32_t max_request_burst;             /* 0: the same as the rate */
    bool request_id, via, date;
    uint8_t written[32]; /* a bit for each key that the section sets, numbered by its member's offset */
    bool any_written;
};

static inline bool rules_written_at(const struct config_rules *rules, size_t offset) {
    return rules->written[offset / 8] >> offset % 8 & 1;
}

#define RULE_WRITTEN(rules, member) rules_written_at(rules, offsetof(struct config_rules, member))

/* False for no lists, and for `allow = all` alone. */
bool access_restricts(const struct config_access *access);
/* The longest prefix that holds the client decides, and `deny` wins a tie. A client that is in neither list
 * is admitted only if `allow` is empty. */
bool access_admits(const struct config_access *access, const struct ip_port *client);
