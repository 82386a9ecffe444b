/* Fills a parse state from the headings and settings of a file and of those that it includes. */
#include <openssl/sha.h>
#include <stdio.h>

#include "common/config/includes.h"
#include "common/config/source_file.h"
#include "common/config/spelling.h"
#include "common/config/syntax.h"
#include "common/config/text_file.h"
#include "common/config/validate.h"
#include "common/config/values.h"
#include "common/config/variables.h"

struct config_source { /* the file being read */
    struct parse_state *state;
    const char *folder;
    unsigned depth;
    struct parsed_section *section;
};

static void *section_struct(const struct parse_state *state, const struct parsed_section *section) {
    struct config *config = state->config;
    switch (section->kind) {
    case SECTION_LISTENER:
        return &config->listeners[section->number];
    case SECTION_BACKEND:
        return &config->backends[section->number];
    case SECTION_ROUTE:
        return &config->routes[section->number];
    case SECTION_ACME:
        return &config->acme;
    default:
        return &config->cluster;
    }
}

#define PUSH_NAMED(state, section, items, count)                                   \
    (ARENA_PUSH((state)->arena, (state)->config->items, (state)->config->count) && \
     ((state)->config->items[(section)->number].name = (section)->name,            \
      (state)->config->items[(section)->number].place = (section)->place, true))

static bool add_struct(struct parse_state *state, const struct parsed_section *section) {
    switch (section->kind) {
    case SECTION_LISTENER:
        return PUSH_NAMED(state, section, listeners, listener_count);
    case SECTION_BACKEND:
        return PUSH_NAMED(state, section, backends, backend_count);
    case SECTION_ROUTE:
        return PUSH_NAMED(state, section, routes, route_count);
    default:
        return true;
    }
}

static bool set_value(const struct config_source *source, struct parsed_section *section,
                      const struct config_key *key, struct bytes value, struct config_place place) {
    struct parse_state *state = source->state;
    void *field = (char *)section_struct(state, section) + key->offset;
    struct setting setting = { key,          key->type == KEY_BACKEND ? &section->backend : field,
                               place,        source->folder,
                               state->arena, state->error };
    return value_parse(&setting, value);
}

static bool set_defaults(struct parse_state *state, struct parsed_section *section) {
    const struct config_section *table = config_sections[section->kind];
    const struct config_source source = { .state = state, .folder = "/" };
    for (size_t i = 0; i < table->key_count; i++) {
        const struct config_key *key = &table->keys[i];
        struct config_place place = { section->place.file, 0 };
        if (key->default_value && !section->keys[i].place.file &&
            !set_value(&source, section, key, bytes_of_text(key->default_value), place))
            return false;
    }
    return true;
}

static struct parsed_section *add_section(struct parse_state *state, enum section_kind kind, const char *name,
                                          struct config_place place) {
    size_t size =
        sizeof(struct parsed_section) + config_sections[kind]->key_count * sizeof(struct parsed_key);
    struct parsed_section *section = arena_array(&state->scratch, 1, size);
    struct parsed_section **slot =
        section ? ARENA_PUSH(&state->scratch, state->sections[kind], state->section_counts[kind]) : NULL;
    if (slot) {
        *section = (struct parsed_section){ kind, name, place, .number = state->section_counts[kind] - 1 };
        *slot = section;
    }
    if (slot && add_struct(state, section) &&
        name_index_add(&state->names[kind], &state->scratch, name, section))
        return section;
    error_set(state->error, "out of memory");
    return NULL;
}

static bool find_kind(struct bytes word, enum section_kind *kind, struct error *error) {
    char typed[CONFIG_NAME_SIZE];
    (void)snprintf(typed, sizeof typed, "%.*s", BYTES_PRINT(bytes_first(word, sizeof typed - 1)));
    struct spelling spelling = { .typed = typed };
    for (*kind = 0; *kind < SECTION_KIND_COUNT; ++*kind) {
        if (spelling_same(typed, config_sections[*kind]->name))
            return true;
        spelling_consider(&spelling, config_sections[*kind]->name);
    }
    if (spelling.nearest)
        return error_set(error, "unknown section \"%s\"; did you mean \"%s\"?", typed, spelling.nearest);
    return error_set(
        error,
        "unknown section \"%s\"; use [cluster], [listener NAME], [backend NAME], [route NAME] or [acme]",
        typed);
}

static bool open_named(struct config_source *source, enum section_kind kind, struct bytes typed,
                       struct config_place place) {
    struct parse_state *state = source->state;
    const char *kind_name = config_sections[kind]->name, *name = arena_text(state->arena, typed);
    if (!name)
        return error_set(state->error, "out of memory");
    if (!node_name_valid(name))
        return error_set(state->error,
                         "a %s needs a name of up to %d letters, digits, dots, hyphens and "
                         "underscores, as in [%s main]",
                         kind_name, CONFIG_NAME_SIZE - 1, kind_name);
    const struct parsed_section *twin = name_index_first(&state->names[kind], typed);
    if (twin)
        return error_set(state->error, "[%s %s] is already at %s:%u; merge the two, or rename one", kind_name,
                         name, twin->place.file, twin->place.line);
    source->section = add_section(state, kind, name, place);
    return source->section;
}

/* A cryptographic hash, because the digest is shown to others and a value may be a secret. */
static void add_to_digest(struct parse_state *state, const char *name, struct bytes value) {
    struct buffer text = { .secret = true };
    if (!buffer_append(&text, bytes_of(state->digest, sizeof state->digest)) ||
        !buffer_printf(&text, "%s=", name) || !buffer_append(&text, value) ||
        !SHA256(buffer_bytes(&text).at, buffer_len(&text), state->digest))
        state->out_of_memory = true;
    buffer_free(&text);
}

static bool on_heading(void *context, struct bytes inside, struct config_place place, struct error *error) {
    struct config_source *source = context;
    struct syntax_item word, name;
    enum section_kind kind;
    source->section = NULL;
    if (!syntax_next_item(&inside, " :", &word, error) || !find_kind(word.text, &kind, error) ||
        !syntax_next_item(&inside, ":", &name, error))
        return false;
    if (kind != SECTION_CLUSTER && source->state->members_only)
        return true;
    add_to_digest(source->state, config_sections[kind]->name, name.text);
    if (section_is_named(kind))
        return open_named(source, kind, inside.len > 0 ? (struct bytes){ 0 } : name.text, place);
    source->section = source->state->sections[kind][0];
    return !name.text.at || error_set(error, "[%s] takes no name; remove it", config_sections[kind]->name);
}

static bool refuse_key(const struct parsed_section *section, const char *typed, struct error *error) {
    for (enum section_kind kind = 0; kind < SECTION_KIND_COUNT; kind++)
        if (keys_find(kind, typed))
            return error_set(error, "\"%s\" does not belong here; move it under a [%s%s] heading", typed,
                             config_sections[kind]->name, section_is_named(kind) ? " NAME" : "");
    if (!section)
        return error_set(
            error, "\"%s\" is outside any section; put a heading such as [listener web] above it", typed);
    const struct config_section *table = config_sections[section->kind];
    struct spelling spelling = { .typed = typed };
    for (size_t i = 0; i < table->key_count; i++)
        spelling_consider(&spelling, table->keys[i].name);
    if (spelling.nearest)
        return error_set(error, "unknown key \"%s\" in [%s]; did you mean \"%s\"?", typed, table->name,
                         spelling.nearest);
    return error_set(error, "unknown key \"%s\" in [%s]; remove it, or look it up in docs/configuration.md",
                     typed, table->name);
}

static bool names_members(const struct config_key *key) {
    static const char *const names[] = { "include", "expand_variables", "credentials", "state_dir", "gagents",
                                         "hagents", "dagents",          "nameserver",  "keeper" };
    for (size_t i = 0; key && i < ARRAY_LEN(names); i++)
        if (strcmp(key->name, names[i]) == 0)
            return true;
    return false;
}

static bool set_written_value(struct config_source *source, const struct config_key *key, struct bytes value,
                              struct config_place place) {
    struct parse_state *state = source->state;
    struct buffer expanded = { 0 };
    size_t includes = state->config->cluster.includes.count;
    bool expands = state->config->cluster.expand_variables, has_variable = variables_appear(value);
    bool done = expands && has_variable
                    ? variables_expand(value, &expanded, state->error) &&
                          set_value(source, source->section, key, text_trim(buffer_bytes(&expanded)), place)
                    : set_value(source, source->section, key, value, place);
    buffer_free(&expanded);
    if (has_variable && !expands && done)
        validate_warn(state, place, "${...} is taken as it stands; %s", VARIABLES_CURE);
    else if (has_variable && !expands)
        return error_set(state->error, "%s cannot be \"%.*s\"; %s", key->name,
                         BYTES_PRINT(bytes_first(value, 80)), VARIABLES_CURE);
    if (state->included) /* the sources say which files these stood for */
        state->config->cluster.includes.count = includes;
    return done && includes_expand(state, includes, source->folder);
}

static bool on_setting(void *context, const char *name, struct bytes value, struct config_place place,
                       struct error *error) {
    struct config_source *source = context;
    struct parsed_section *section = source->section;
    const struct config_key *key = section ? keys_find(section->kind, name) : NULL;
    if (source->state->members_only && !names_members(key))
        return true;
    if (!key)
        return refuse_key(section, name, error);
    if (key->type != KEY_INCLUDES) /* what counts is what the file holds, not where it is */
        add_to_digest(source->state, key->name, value);
    struct parsed_key *written = &section->keys[key - config_sections[section->kind]->keys];
    if (!written->place.file)
        *written = (struct parsed_key){ place, source->depth };
    else if (written->depth < source->depth && key->type != KEY_INCLUDES)
        return true; /* an including file has replaced it */
    else if (!key_is_list(key))
        return error_set(error, "%s is already set at %s:%u; remove one of the two", key->name,
                         written->place.file, written->place.line);
    return set_written_value(source, key, value, place);
}

static bool read_text(struct parse_state *state, struct bytes text, const char *path, unsigned depth) {
    size_t folder_len = (size_t)(strrchr(path, '/') - path);
    struct config_source source = { state, arena_text(&state->scratch, bytes_of(path, MAX(folder_len, 1))),
                                    depth, NULL };
    if (!source.folder || !source_file_put(state->sources, (struct source_file){ path, text, depth }))
        return error_set(state->error, "out of memory");
    return syntax_parse(text, path,
                        &(struct syntax_handler){ on_heading, on_setting, &source, state->members_only },
                        state->error);
}

bool parse_read_file(const char *path, struct buffer *text, struct error *error) {
    return text_file_read(path, CONFIG_FILE_MAX, text, error) &&
           (buffer_len(text) > 0 || error_set(error, "%s is empty; restore it", path));
}

static bool has_members(const struct config_cluster *cluster) {
    return cluster->credentials.text && cluster->members[ROLE_GAGENT].count > 0;
}

/* Breadth first, so that a file is read after all that may replace its keys. */
static bool read_includes(struct parse_state *state) {
    const struct config_texts *includes = &state->config->cluster.includes;
    size_t level_end = 0;
    unsigned depth = 0;
    bool done = true;
    for (size_t i = 0; done && i < includes->count; i++) {
        if (i == level_end) {
            level_end = includes->count;
            depth++;
        }
        struct config_text file = includes->items[i];
        struct buffer text = { 0 };
        if (parse_read_file(file.text, &text, state->error))
            done = read_text(state, buffer_bytes(&text), file.text, depth);
        else if (!state->members_only || !has_members(&state->config->cluster))
            done = config_error_at(file.place, state->error);
        buffer_free(&text);
    }
    return done;
}

static bool read_included_sources(struct parse_state *state) {
    struct config_texts *includes = &state->config->cluster.includes;
    while (state->included->rest.len > 0) {
        struct source_file file;
        if (!source_file_take(state->included, &file, state->error))
            return false;
        const char *path = arena_text(state->arena, bytes_of_text(file.path));
        struct config_text *item = path ? ARENA_PUSH(state->arena, includes->items, includes->count) : NULL;
        if (!item)
            return error_set(state->error, "out of memory");
        item->text = path;
        if (!read_text(state, file.text, path, file.depth))
            return false;
    }
    return true;
}

bool parse_text(struct parse_state *state, struct bytes text) {
    const char *path = state->config->path;
    if (!add_section(state, SECTION_CLUSTER, "cluster", (struct config_place){ path, 0 }) ||
        !add_section(state, SECTION_ACME, "acme", (struct config_place){ path, 0 }) ||
        !read_text(state, text, path, 0) ||
        !(state->included ? read_included_sources(state) : read_includes(state)))
        return false;
    for (enum section_kind kind = 0; kind < SECTION_KIND_COUNT; kind++)
        for (size_t i = 0; i < state->section_counts[kind]; i++)
            if (!set_defaults(state, state->sections[kind][i]))
                return false;
    return true;
}
