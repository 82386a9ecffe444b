/* Every key of the config file: its section, type, limits, default and help text. */
#pragma once

#include "common/config/config.h"
#include "common/config/quantity.h"

enum section_kind {
    SECTION_CLUSTER,
    SECTION_LISTENER,
    SECTION_BACKEND,
    SECTION_ROUTE,
    SECTION_ACME,
    SECTION_KIND_COUNT
};

enum key_type {
    KEY_SWITCH,
    KEY_CHOICE,
    KEY_COUNT, /* a number, or one of the key's choices if it has any */
    KEY_SIZE,
    KEY_DURATION,
    KEY_TEXT,
    KEY_HOST,
    KEY_PATH, /* or one of the key's choices */
    KEY_BACKEND,
    /* The rest are lists, and may be repeated. */
    KEY_PATHS,
    KEY_SOURCES, /* paths or provider URIs */
    KEY_INCLUDES,
    KEY_WORDS,
    KEY_HOSTS,
    KEY_CHOICES,
    KEY_ADDRESSES,
    KEY_SERVERS,
    KEY_NETWORKS,
    KEY_CLIENTS, /* networks, or `all` */
    KEY_URL_PATHS,
    KEY_FIELDS, /* one `Name: value` to a line */
    KEY_FIELD_NAMES,
    KEY_TYPE_COUNT
};

struct key_choice {
    const char *word;
    unsigned value; /* the first word with a value is its proper name; the others are accepted too */
};

struct config_key {
    const char *name;
    size_t offset, size; /* of the field in its section's struct */
    enum key_type type;
    const char *default_value; /* the default, as it would be written; NULL if there is none */
    const char *help;
    uint64_t min, max;
    const struct key_choice *choices; /* ends with a NULL word */
    uint16_t default_port;
};

struct parse_state;
struct parsed_section;

struct config_section {
    const char *name;
    const struct config_key *keys;
    size_t key_count;
    bool (*check)(struct parse_state *state, const struct parsed_section *section); /* once all is read */
};

extern const struct config_section cluster_section, listener_section, backend_section, route_section,
    acme_section;
extern const struct config_section *const config_sections[SECTION_KIND_COUNT];

/* There is one of each other kind, and it has no name. */
static inline bool section_is_named(enum section_kind kind) {
    return kind != SECTION_CLUSTER && kind != SECTION_ACME;
}

static inline bool key_is_list(const struct config_key *key) {
    return key->type >= KEY_PATHS;
}

static inline enum quantity_kind key_quantity_kind(const struct config_key *key) {
    return key->type == KEY_DURATION ? QUANTITY_DURATION
           : key->type == KEY_SIZE   ? QUANTITY_SIZE
                                     : QUANTITY_COUNT;
}

/* NULL if the section has no such key. */
const struct config_key *keys_find(enum section_kind kind, const char *name);
/* The proper name of one of the key's choices. */
const char *keys_choice_name(const struct config_key *key, unsigned value);
