/* A config while it is being read: what the snapshot keeps, and what only the checks need. */
#pragma once

#include "common/config/keys.h"
#include "common/config/names.h"

struct parsed_key {
    struct config_place place; /* of its first line; the file is NULL if it was not written */
    unsigned depth;            /* of includes */
};

struct parsed_section {
    enum section_kind kind;
    const char *name;
    struct config_place place;
    size_t number;              /* in the config's array of its kind */
    struct config_text backend; /* the name, until it is resolved */
    struct parsed_key keys[];
};

struct parse_state {
    struct config *config;
    struct arena *arena;  /* the snapshot's */
    struct arena scratch; /* freed when reading ends */
    struct parsed_section **sections[SECTION_KIND_COUNT];
    size_t section_counts[SECTION_KIND_COUNT];
    struct name_index names[SECTION_KIND_COUNT];
    struct name_index addresses; /* of members and listeners, which must all differ */
    struct file_identity *files; /* of all that have been read or are to be */
    size_t file_count;
    struct buffer *sources;  /* gets each file that is read */
    struct reader *included; /* the sources to take in place of included files, or NULL */
    uint8_t digest[32];      /* of the settings so far */
    bool members_only;       /* for config_load_members */
    bool out_of_memory;      /* a warning or a part of the digest was lost */
    struct error *error;
};

/* Refuses an empty file, or a reload while an editor is saving it would close every listener. */
bool parse_read_file(const char *path, struct buffer *text, struct error *error);
/* Reads the text, and the files that it includes, into the parse state. */
bool parse_text(struct parse_state *state, struct bytes text);
/* Resolves names, and checks what no single line can show. */
bool parse_validate(struct parse_state *state);
/* Builds the config's `index`. */
bool routing_build_index(struct parse_state *state);
/* Add warnings: of keys that have no effect, and of routes that do not do what they seem to. */
void lint_keys(struct parse_state *state);
void lint_routes(struct parse_state *state);
