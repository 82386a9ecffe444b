#include "common/config/config.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/config/parse_state.h"
#include "common/config/source_file.h"
#include "common/config/values.h"

struct snapshot {
    struct config config;
    struct arena arena;
    struct buffer sources;
    _Atomic size_t references;
    void *attachment;
    void (*destroy_attachment)(void *);
};

static bool set_path(struct snapshot *snapshot, const char *path, struct error *error) {
    char folder[PATH_MAX] = "/";
    if (path[0] != '/' && !getcwd(folder, sizeof folder))
        return error_set(error, "cannot tell where %s is: %s; give its full path", path, strerror(errno));
    snapshot->config.path = value_path(&snapshot->arena, folder, path);
    return snapshot->config.path || error_set(error, "out of memory");
}

static bool finish(struct parse_state *state) {
    struct reader digest = reader_of(bytes_of(state->digest, sizeof state->digest));
    (void)snprintf(state->config->digest, sizeof state->config->digest, "%016" PRIx64, take_u64(&digest));
    lint_keys(state);
    lint_routes(state);
    return !state->out_of_memory || error_set(state->error, "out of memory");
}

static const struct config *parse(struct bytes text, const char *path, bool members_only,
                                  struct reader *included, struct error *error) {
    struct snapshot *snapshot = calloc(1, sizeof *snapshot);
    if (!snapshot) {
        error_set(error, "out of memory");
        return NULL;
    }
    snapshot->references = 1;
    struct parse_state state = { .config = &snapshot->config,
                                 .arena = &snapshot->arena,
                                 .members_only = members_only,
                                 .sources = &snapshot->sources,
                                 .included = included,
                                 .error = error };
    bool good = set_path(snapshot, path, error) && parse_text(&state, text) && parse_validate(&state) &&
                routing_build_index(&state) && finish(&state);
    arena_free(&state.scratch);
    if (good)
        return &snapshot->config;
    config_unref(&snapshot->config);
    return NULL;
}

const struct config *config_parse(struct bytes text, const char *path, struct error *error) {
    return parse(text, path, false, NULL, error);
}

struct bytes config_sources(const struct config *config) {
    return buffer_bytes(&CONTAINER_OF(config, struct snapshot, config)->sources);
}

const struct config *config_from_sources(struct bytes sources, struct error *error) {
    struct reader in = reader_of(sources);
    struct source_file top;
    return source_file_take(&in, &top, error) ? parse(top.text, top.path, false, &in, error) : NULL;
}

static const struct config *load(const char *path, bool members_only, struct error *error) {
    struct buffer text = { 0 };
    const struct config *config = NULL;
    if (parse_read_file(path, &text, error))
        config = parse(buffer_bytes(&text), path, members_only, NULL, error);
    buffer_free(&text);
    return config;
}

const struct config *config_load(const char *path, struct error *error) {
    return load(path, false, error);
}

const struct config *config_load_members(const char *path, struct error *error) {
    return load(path, true, error);
}

const struct config *config_ref(const struct config *config) {
    CONTAINER_OF(config, struct snapshot, config)->references++;
    return config;
}

void config_unref(const struct config *config) {
    if (!config)
        return;
    struct snapshot *snapshot = CONTAINER_OF(config, struct snapshot, config);
    if (--snapshot->references > 0)
        return;
    config_attach(config, NULL, NULL);
    arena_free(&snapshot->arena);
    buffer_free(&snapshot->sources);
    free(snapshot);
}

void config_attach(const struct config *config, void *data, void (*destroy)(void *)) {
    struct snapshot *snapshot = CONTAINER_OF(config, struct snapshot, config);
    if (snapshot->attachment)
        snapshot->destroy_attachment(snapshot->attachment);
    snapshot->attachment = data;
    snapshot->destroy_attachment = destroy;
}

void *config_attachment(const struct config *config) {
    return CONTAINER_OF(config, struct snapshot, config)->attachment;
}

bool config_error_at(struct config_place place, struct error *error) {
    if (place.line > 0)
        return error_prefix(error, "%s:%u: ", place.file, place.line);
    return place.file && error_prefix(error, "%s: ", place.file);
}

bool config_networks_contain(const struct config_networks *networks, const struct ip_port *place) {
    for (size_t i = 0; i < networks->count; i++)
        if (ip_network_contains(&networks->items[i], place))
            return true;
    return false;
}

bool config_same_trust(const struct config_client_policy *a, const struct config_client_policy *b) {
    return bytes_equal(bytes_of_text(a->ca.text), bytes_of_text(b->ca.text)) &&
           bytes_equal(bytes_of_text(a->crl.text), bytes_of_text(b->crl.text));
}
