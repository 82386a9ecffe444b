#include "dagent/proxy/header_rules.h"

#include "dagent/proxy/syntax.h"

enum { LAYERS_MAX = 3 };

static size_t layers_of(const struct route_match *match, const struct config_rules *layers[LAYERS_MAX]) {
    size_t count = 0;
    layers[count++] = &match->listener->rules;
    if (match->destination && match->destination != match->route)
        layers[count++] = &match->destination->rules;
    if (match->route)
        layers[count++] = &match->route->rules;
    return count;
}

void header_rules_remove(struct fields *fields, struct bytes name) {
    size_t kept = 0;
    for (size_t i = 0; i < fields->count; i++)
        if (!config_field_names_alike(fields->items[i].name, name))
            fields->items[kept++] = fields->items[i];
    fields->count = kept;
}

/* All removing is done first, so that a name that a section sets twice is sent twice. `authority` is NULL in
 * a response. */
static bool edit(struct fields *fields, const struct config_fields *removed, const struct config_fields *set,
                 struct bytes *authority) {
    for (size_t i = 0; i < removed->count; i++)
        header_rules_remove(fields, removed->items[i].name);
    for (size_t i = 0; i < set->count; i++)
        if (!text_same(set->items[i].name,
                       BYTES_LITERAL("Set-Cookie"))) /* each of these is a cookie of its own */
            header_rules_remove(fields, set->items[i].name);
    for (size_t i = 0; i < set->count; i++) {
        const struct config_field *field = &set->items[i];
        enum field_kind kind = field_kind_of(field->name);
        if (kind == FIELD_HOST && authority)
            *authority = field->value;
        /* The config has checked the field. A name such as X_Real_IP is dropped only if a client sends it. */
        else if (!fields_push(fields, (struct field){ field->name, field->value,
                                                      kind < FIELD_HOP ? kind : FIELD_PLAIN, false }))
            return false;
    }
    return true;
}

bool header_rules_edit_request(const struct route_match *match, struct request *request) {
    const struct config_rules *layers[LAYERS_MAX];
    for (size_t i = 0, count = layers_of(match, layers); i < count; i++)
        if (!edit(request->fields, &layers[i]->removed_request_headers, &layers[i]->request_headers,
                  &request->authority))
            return false;
    return true;
}

static void remove_all(struct fields *fields, const struct config_fields *named) {
    for (size_t i = 0; i < named->count; i++)
        header_rules_remove(fields, named->items[i].name);
}

void header_rules_filter_trailers(const struct route_match *match, struct fields *trailers) {
    const struct config_rules *layers[LAYERS_MAX];
    for (size_t i = 0, count = layers_of(match, layers); i < count; i++) {
        remove_all(trailers, &layers[i]->removed_request_headers);
        remove_all(trailers, &layers[i]->request_headers);
    }
}

bool header_rules_edit_response(const struct route_match *match, struct fields *fields) {
    const struct config_rules *layers[LAYERS_MAX];
    for (size_t i = 0, count = layers_of(match, layers); i < count; i++)
        if (!edit(fields, &layers[i]->removed_response_headers, &layers[i]->response_headers, NULL))
            return false;
    return true;
}
