/* Shorthand for the rows of a key table. Define SECTION as the struct that the keys fill. */
#pragma once

#include "common/config/keys.h"

#define SECONDS(count) ((uint64_t)(count)*1000)
#define DAYS(count) SECONDS((count)*86400)

/* clang-format off */
#define CHOICES(...) .choices = (const struct key_choice[]){ __VA_ARGS__, { NULL, 0 } }
#define RANGE(from, to) .min = (from), .max = (to)
#define TIMEOUT RANGE(1, DAYS(30))
#define INTERVAL RANGE(10, DAYS(30))
#define PORT(number) .default_port = (number)
#define PLAIN .min = 0
#define NAMED(key, field, kind, initial, details, text) \
    { .name = key, .offset = offsetof(SECTION, field), .size = sizeof(__typeof__(((SECTION *)0)->field)), \
      .type = KEY_##kind, .default_value = initial, .help = text, details }
#define KEY(field, kind, initial, details, text) \
    { .name = #field, .offset = offsetof(SECTION, field), .size = sizeof(__typeof__(((SECTION *)0)->field)), \
      .type = KEY_##kind, .default_value = initial, .help = text, details }

#define CLIENT_AUTHS CHOICES({ "none", CLIENT_AUTH_NONE }, { "optional", CLIENT_AUTH_OPTIONAL }, \
                             { "required", CLIENT_AUTH_REQUIRED }, { "require", CLIENT_AUTH_REQUIRED }, \
                             { "no", CLIENT_AUTH_NONE }, { "off", CLIENT_AUTH_NONE })
/* clang-format on */
