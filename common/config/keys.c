#include "common/config/keys.h"

#include "common/config/spelling.h"

const struct config_section *const config_sections[SECTION_KIND_COUNT] = {
    [SECTION_CLUSTER] = &cluster_section, [SECTION_LISTENER] = &listener_section,
    [SECTION_BACKEND] = &backend_section, [SECTION_ROUTE] = &route_section,
    [SECTION_ACME] = &acme_section,
};

const struct config_key *keys_find(enum section_kind kind, const char *name) {
    const struct config_section *section = config_sections[kind];
    for (size_t i = 0; i < section->key_count; i++)
        if (spelling_same(name, section->keys[i].name))
            return &section->keys[i];
    return NULL;
}

const char *keys_choice_name(const struct config_key *key, unsigned value) {
    const struct key_choice *choice = key->choices;
    while (choice->word && choice->value != value)
        choice++;
    return choice->word;
}
