/* The rows for a struct config_rules, which the key tables of listeners and routes both end with. */
#pragma once

#include "common/config/key_table.h"

/* clang-format off */
#define RULE(field, kind, initial, details, text) \
    { .name = #field, .offset = offsetof(SECTION, rules.field), .size = sizeof(((SECTION *)0)->rules.field), \
      .type = KEY_##kind, .default_value = initial, .help = text, details }

#define RULE_KEYS \
    NAMED("allow", rules.access.allow, CLIENTS, NULL, PLAIN, "Only these clients are admitted."), \
    NAMED("deny", rules.access.deny, CLIENTS, NULL, PLAIN, "These clients are refused."), \
    RULE(redirect, TEXT, NULL, PLAIN, "In place of `backend`: the URL to which clients are sent."), \
    RULE(redirect_status, CHOICE, "308", \
         CHOICES({ "301", 301 }, { "302", 302 }, { "303", 303 }, { "307", 307 }, { "308", 308 }), \
         "The status of that redirect."), \
    RULE(strip_path, SWITCH, "no", PLAIN, "Remove the segments that `path` matched from the request's path."), \
    NAMED("request_header", rules.request_headers, FIELDS, NULL, PLAIN, "Sets a field of the request."), \
    NAMED("response_header", rules.response_headers, FIELDS, NULL, PLAIN, "Sets a field of the response."), \
    NAMED("remove_request_header", rules.removed_request_headers, FIELD_NAMES, NULL, PLAIN, \
          "Removes fields from the request."), \
    NAMED("remove_response_header", rules.removed_response_headers, FIELD_NAMES, NULL, PLAIN, \
          "Removes fields from the response."), \
    { "hsts", offsetof(SECTION, rules.hsts), sizeof(uint64_t), KEY_DURATION, "off", \
      "The `max-age` of a `Strict-Transport-Security` field in every response.", RANGE(0, DAYS(3650)), \
      CHOICES({ "off", HSTS_OFF }, { "no", HSTS_OFF }, { "none", HSTS_OFF }) }, \
    RULE(max_body_size, SIZE, "0", RANGE(0, (uint64_t)1 << 40), "A larger request body gets 413. 0: no limit."), \
    RULE(buffer_request, SIZE, "0", RANGE(0, 64 * MIB), \
         "Read up to this much of a body before taking a backend connection. 0: off."), \
    RULE(max_request_rate, COUNT, "0", RANGE(0, 1000000), \
         "Requests per second, client address and DAgent; more get 429. 0: no limit."), \
    RULE(max_request_burst, COUNT, "0", RANGE(0, 1000000), \
         "Requests that a client may send at once. 0: as many as `max_request_rate`."), \
    RULE(request_id, SWITCH, "no", PLAIN, "Give each request an `X-Request-ID` for backend, client and log."), \
    RULE(via, SWITCH, "no", PLAIN, "Add a `Via` field to each request."), \
    RULE(date, SWITCH, "no", PLAIN, "Add a `Date` field to each response that has none.")
/* clang-format on */

/* Notes which of them the section sets, and checks their values. `rules_offset` is where they are in its
 * struct. */
bool rules_check(struct parse_state *state, const struct parsed_section *section, struct config_rules *rules,
                 size_t rules_offset);
